"""The only edits that the hub makes to what it is sent. No I/O.

NULs and the login in `git_remote` go, and secrets become a placeholder.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from seshmagic.hub.catalog.chunks import Body, Sanitised, cut, decompress
from seshmagic.hub.core.resumable_hash import HashState, new_sha256
from seshmagic.protocol.envelope import EnvelopeHeader, Metadata, Origin
from seshmagic.redaction import CustomRule, Redacted, redact, without_login
from seshmagic.redaction.redactor import last_record_end, redact_records

_IDENTIFIERS = frozenset(
    (
        "scs_version",
        "agent",
        "source_format",
        "session_id",
        "parent_session_id",
        "started_at",
        "last_activity_at",
    )
)
_PARTS: dict[str, type[msgspec.Struct]] = {"origin": Origin, "metadata": Metadata}
_NUL_ESCAPES = re.compile(rb"(\\\\)|\\u0000")


def sanitise(header: dict[str, Any], body: bytes, rules: tuple[CustomRule, ...] = ()) -> Sanitised:
    """`rules` are the tenant's own."""
    redacted = redact(body, rules)
    return with_header(header, cut(redacted.data), redacted.counts, rules)


def with_header(
    header: dict[str, Any], body: Body, redactions: dict[str, int], rules: tuple[CustomRule, ...]
) -> Sanitised:
    """For a body that is sanitised already."""
    clean, counts = sanitise_header(header, rules)
    return Sanitised(msgspec.json.encode(clean), body, dict(Counter(counts) + Counter(redactions)))


def sanitise_header(
    header: dict[str, Any], rules: tuple[CustomRule, ...] = ()
) -> tuple[dict[str, Any], dict[str, int]]:
    described = {name: value for name, value in header.items() if name not in _IDENTIFIERS}
    counts = Counter[str]()
    remote = (header.get("metadata") or {}).get("git_remote")
    if remote and (bare := without_login(remote)) != remote:
        described["metadata"] = header["metadata"] | {"git_remote": bare}
        counts["url_password"] = 1
    redacted = redact(without_nul_escapes(msgspec.json.encode(described)))
    identifiers = {name: value for name, value in header.items() if name in _IDENTIFIERS}
    clean, matches = apply_rules_to_header(msgspec.json.decode(redacted.data), rules)
    return clean | identifiers, dict(counts + Counter(redacted.counts) + Counter(custom=matches))


def apply_rules_to_header(
    fields: dict[str, Any], rules: tuple[CustomRule, ...], shape: type[msgspec.Struct] = EnvelopeHeader
) -> tuple[dict[str, Any], int]:
    """Field by field: a rule may match the name of one that an envelope cannot do without."""
    if not rules or not redact_value(fields, rules)[1]:
        return fields, 0
    clean: dict[str, Any] = {}
    matches = 0
    for name, value in fields.items():
        if name not in shape.__struct_fields__:
            field, found = redact_value({name: value}, rules)
            clean |= field
        elif name in _IDENTIFIERS:
            clean[name], found = value, 0
        elif name in _PARTS and value:
            clean[name], found = apply_rules_to_header(value, rules, _PARTS[name])
        else:
            [clean[name]], found = redact_value([value], rules)
        matches += found
    return clean, matches


def redact_value(value: object, rules: tuple[CustomRule, ...]) -> tuple[Any, int]:
    redacted = redact(msgspec.json.encode(value), rules)
    return msgspec.json.decode(redacted.data), redacted.counts.get("custom", 0)


def sanitise_again(earlier: Sanitised, rules: tuple[CustomRule, ...]) -> Sanitised:
    body = b"".join([*(decompress(chunk.compressed) for chunk in earlier.body.chunks), earlier.body.tail])
    again = sanitise(msgspec.json.decode(earlier.header), body, rules)
    return again._replace(redactions=dict(Counter(earlier.redactions) + Counter(again.redactions)))


def without_nul_escapes(json: bytes) -> bytes:
    return _NUL_ESCAPES.sub(rb"\1", json) if b"\\u0000" in json else json


def redact_settled(text: bytes, rules: tuple[CustomRule, ...]) -> tuple[int, Redacted]:
    """How much of the text is redacted alike whatever follows it, and the result."""
    end = last_record_end(text)
    records = redact_records(text[:end], rules) if end else None
    return (0, Redacted(b"", {})) if records is None else (end, records)


class Settled(msgspec.Struct, frozen=True, array_like=True):
    """Sanitised bytes up to a point before which nothing that follows can change their redaction."""

    length: int = 0
    hashed: HashState | None = None
    redactions: dict[str, int] = {}


class Growth(NamedTuple):
    """`redactions` are those of the whole text. `settled` includes the growth's first `settled_bytes`."""

    body: Body
    redactions: Counter[str]
    settled: Settled
    settled_bytes: int


def sanitise_growth(
    start: Settled, pieces: Iterable[bytes], rules: tuple[CustomRule, ...], *, more: bool = False
) -> Growth:
    """Text that follows `start`, made just what it would be if all were sanitised at once.

    With `more` to come, the body has only what is settled.
    """
    text = b"".join(pieces)
    end, records = redact_settled(text, rules)
    rest = redact(b"" if more else text[end:], rules)
    hashed = new_sha256(start.hashed)
    body = cut(records.data + rest.data, start.length, hashed)
    if rest.data:
        (hashed := new_sha256(start.hashed)).update(records.data)
    counts = Counter(start.redactions) + Counter(records.counts)
    settled = Settled(start.length + len(records.data), hashed.state(), dict(counts))
    return Growth(body, counts + Counter(rest.counts), settled, end)
