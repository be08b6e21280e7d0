"""Turns a sent envelope into what is stored: validated, hashed as sent, sanitised and compressed. No I/O."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from seshmagic.hub.catalog.chunks import CHUNK_BYTES, Body, Sanitised, compress, cut, decompress
from seshmagic.hub.catalog.forks import fork_id, header_lines
from seshmagic.hub.core.resumable_hash import HashState, new_sha256
from seshmagic.hub.ingest.sanitising import redact_settled, sanitise, with_header, without_nul_escapes
from seshmagic.protocol.canonical import canonical_json
from seshmagic.protocol.decoding import (
    DECODE_ERRORS,
    convert,
    decode,
    malformed,
    refuse_too_many_values,
    split_batch,
    split_object,
)
from seshmagic.protocol.envelope import EnvelopeHeader, RawType
from seshmagic.protocol.errors import Malformed, Refusal, TooLarge
from seshmagic.protocol.hashes import BEFORE_RAW, after_raw, content_digest
from seshmagic.protocol.ids import Id
from seshmagic.protocol.limits import KIB, MAX_BATCH_ENVELOPES, MAX_ENVELOPE_BYTES, MAX_ENVELOPE_HEADER_BYTES
from seshmagic.redaction import CustomRule, redact

_STRING_FORMATS = ("claude-jsonl-v1", "codex-turns-v1")
_RAW_TYPES: dict[int, RawType] = {ord('"'): "string", ord("["): "array", ord("{"): "object"}
COMPUTED = ("raw", "content_hash", "stored_content_hash")
_PIECE_BYTES = 256 * KIB
SAFE_CUT = re.compile(rb"[^\\](?=\\(?!u[dD][c-fC-F])...)|[^\\]{6}(?=[^\x80-\xbf])", re.DOTALL)
"""Ends where a JSON string can be cut without dividing an escape, a surrogate pair or a UTF-8 character."""
_EARLIEST, _LATEST = datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


class Prepared(NamedTuple):
    content_hash: bytes
    raw_type: RawType
    sanitised: Sanitised
    fork_id: str | None


class Rejected(NamedTuple):
    session_id: str
    refusal: Refusal


class _Named(msgspec.Struct):
    session_id: Id


class LongText(NamedTuple):
    """A `raw` string that was prepared apart from its envelope. `sent` hashes its canonical form."""

    sent_bytes: int
    sent: HashState
    body: Body
    redactions: Counter[str]
    headers: bytes


Named = Mapping[bytes, LongText | Malformed]
"""By the JSON string that stands in the place of each."""


def prepare_batch(data: bytes, rules: tuple[CustomRule, ...], texts: Named) -> list[Prepared | Rejected]:
    refuse_too_many_values(data)
    results: list[Prepared | Rejected] = []
    for item in split_batch(data, "envelopes", MAX_BATCH_ENVELOPES):
        try:
            results.append(_prepare(item, rules, texts))
        except Refusal as refusal:
            results.append(Rejected(_usable_id(item), refusal))
    return results


def prepare(data: bytes, rules: tuple[CustomRule, ...], texts: Named) -> Prepared:
    refuse_too_many_values(data)
    return _prepare(data, rules, texts)


def _prepare(envelope: bytes | msgspec.Raw, rules: tuple[CustomRule, ...], texts: Named) -> Prepared:
    fields = split_object(envelope)
    raw = fields.get("raw")
    text = texts.get(name := bytes(memoryview(raw or b"")[:64]))
    taken_bytes = text.sent_bytes - len(name) if isinstance(text, LongText) else 0
    if len(envelope) + taken_bytes > MAX_ENVELOPE_BYTES:
        raise TooLarge("an envelope is larger than 512 MiB")
    header_json = msgspec.json.encode({name: value for name, value in fields.items() if name not in COMPUTED})
    if len(header_json) > MAX_ENVELOPE_HEADER_BYTES:
        raise TooLarge("an envelope is larger than 1 MiB without its `raw`")
    header = decode(header_json, dict[str, Any])
    known = check_header(header)
    if raw is None or (raw_type := _RAW_TYPES.get(memoryview(raw)[0])) is None:
        raise Malformed("`raw` must be a string, an array or an object")
    if raw_type != "string" and known.source_format in _STRING_FORMATS:
        raise Malformed("`raw` must be a string in this `source_format`")
    if isinstance(text, Malformed):
        raise text
    if text:
        (sent := new_sha256(text.sent)).update(b'"' + after_raw(known.source_format, known.session_id))
        digest, headers = sent.digest(), text.headers
        sanitised = with_header(header, text.body, text.redactions, rules)
    else:
        served = io.BytesIO()
        unpack = {"string": _unpack_string, "array": _unpack_array, "object": _unpack_value}[raw_type]
        with _faults_in_raw():
            digest = content_digest(unpack(raw, served), known.source_format, known.session_id)
        sanitised = sanitise(header, headers := served.getvalue(), rules)
    check_header(decode(sanitised.header, dict[str, Any]))
    return Prepared(digest, raw_type, sanitised, fork_id(known.source_format, known.session_id, headers))


@contextmanager
def _faults_in_raw() -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        raise Malformed(f"{malformed(error)}, in `raw`") from None
    except Malformed as refusal:
        raise Malformed(f"{refusal}, in `raw`") from None


class Unfinished(msgspec.Struct, frozen=True):
    """A long text between two windows. `length` bytes are in chunks, and `unchunked` ones follow them.

    Then come those whose redaction may depend on the next window. They are compressed.
    """

    sent_bytes: int = len('""')
    sent: HashState | None = None
    stored: HashState | None = None
    length: int = 0
    redactions: Counter[str] = msgspec.field(default_factory=Counter)
    unchunked: bytes = b""
    unsettled: bytes = compress(b"")
    unsettled_bytes: int = 0


def read_window(
    escaped: bytes, state: Unfinished, rules: tuple[CustomRule, ...], is_last: bool
) -> tuple[Unfinished, LongText]:
    """The text so far, but with only the chunks and headers of this window."""
    sent, stored, served = new_sha256(state.sent), new_sha256(state.stored), io.BytesIO()
    sent.update(b"" if state.sent else BEFORE_RAW + b'"')
    served.write(decompress(state.unsettled))
    with _faults_in_raw():
        for piece in _unescape(memoryview(escaped), served):
            sent.update(piece)
    text = served.getvalue()
    end, clean = (len(text), redact(text, rules)) if is_last else redact_settled(text, rules)
    data = state.unchunked + clean.data
    taken = len(data) if is_last else len(data) - len(data) % CHUNK_BYTES
    body = cut(data[:taken], state.length, stored, more=not is_last)
    size, counts = state.sent_bytes + len(escaped), state.redactions + Counter(clean.counts)
    rest = data[taken:], compress(text[end:]), len(text) - end
    return (
        Unfinished(size, sent.state(), stored.state(), body.length, counts, *rest),
        LongText(size, sent.state(), body, counts, b"".join(header_lines(text[:end]))),
    )


def check_header(header: dict[str, Any]) -> EnvelopeHeader:
    known = convert(header, EnvelopeHeader)
    if "raw" in header:
        raise Malformed("a key of the envelope is `raw` once its NULs are removed")
    canonical_json(header)  # Refuses what is nested too deeply to be served again.
    for name in ("started_at", "last_activity_at"):
        if not _EARLIEST <= getattr(known, name) <= _LATEST:
            raise Malformed(f"`{name}` is out of range")
    return known


# Each `_unpack` yields the canonical form of `raw`, and writes to `served` the bytes that will be stored.


def _unpack_string(raw: msgspec.Raw, served: io.BytesIO) -> Iterator[bytes]:
    yield b'"'
    yield from _unescape(memoryview(raw)[1:-1], served)
    yield b'"'


def _unescape(escaped: memoryview, served: io.BytesIO) -> Iterator[bytes]:
    """Works piece by piece: one Python string of the whole could take four bytes a character."""
    start = 0
    while start < len(escaped):
        safe = SAFE_CUT.search(escaped, start + _PIECE_BYTES)
        stop = safe.end() if safe else len(escaped)
        text = msgspec.json.decode(b"".join((b'"', escaped[start:stop], b'"')), type=str)
        served.write(text.encode().replace(b"\0", b""))
        yield canonical_json(text)[1:-1]
        start = stop


def _unpack_array(raw: msgspec.Raw, served: io.BytesIO) -> Iterator[bytes]:
    yield b"["
    for index, element in enumerate(msgspec.json.decode(raw, type=list[msgspec.Raw])):
        yield b"," if index else b""
        yield from _unpack_value(element, served, depth=1)
        served.write(b"\n")
    yield b"]"


def _unpack_value(raw: msgspec.Raw, served: io.BytesIO, depth: int = 0) -> Iterator[bytes]:
    # Formatting only drops white space, so numbers and escapes stay as they were sent.
    compact = msgspec.json.format(bytes(raw), indent=-1)
    yield canonical_json(decode(compact, object), depth)
    served.write(without_nul_escapes(compact))


def _usable_id(envelope: msgspec.Raw) -> str:
    with suppress(*DECODE_ERRORS):
        return msgspec.json.decode(envelope, type=_Named).session_id
    return ""
