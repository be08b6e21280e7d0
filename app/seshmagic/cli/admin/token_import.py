"""Reads the token and grant variables of the store that this hub replaces."""

from collections.abc import Mapping
from typing import Annotated, TextIO

from dotenv.parser import parse_stream
from msgspec import Meta, Struct

from seshmagic.protocol.decoding import convert, decode
from seshmagic.protocol.errors import Malformed, Problem
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.protocol.limits import MAX_TOKEN_BYTES
from seshmagic.protocol.replies import Grant

Secret = Annotated[str, Meta(pattern=r"\A[!-~]+\Z", max_length=MAX_TOKEN_BYTES)]


class _InventoryGrant(Struct, forbid_unknown_fields=True):
    token: Secret
    source_instance_id: ShortId
    producer_id: ShortId


class _CaptureGrant(Struct, forbid_unknown_fields=True):
    token: Secret
    source_instance_id: ShortId
    harness: Id


_SCOPES = {
    "SESSIONS_WRITE_TOKEN": Grant("write"),
    "SESSIONS_READ_TOKEN": Grant("read"),
    "SESSIONS_RAW_READ_TOKEN": Grant("raw"),
}
VARIABLES = (*_SCOPES, "INVENTORY_WRITE_GRANTS", "CAPTURE_WRITE_GRANTS")


def read_env_file(file: TextIO) -> dict[str, str]:
    try:
        bindings = list(parse_stream(file))
    except UnicodeDecodeError:
        raise Problem(f"{file.name} is not UTF-8 text") from None
    variables = {}
    for binding in bindings:
        if binding.error:
            raise Problem(
                f"{file.name}, line {binding.original.line}: expected NAME=VALUE, with quotes that match"
            )
        if binding.key and binding.value:
            variables[binding.key] = binding.value
    return variables


def grants_by_token(variables: Mapping[str, str]) -> dict[str, list[Grant]]:
    """One token may be named by several variables, and many times in one."""
    grants: dict[str, list[Grant]] = {}
    for name in VARIABLES:
        if value := variables.get(name, "").strip():
            try:
                pairs = _pairs(name, value)
            except Malformed as error:
                raise Problem(f"{name} is not valid, so nothing was imported: {error}") from None
            for token, grant in pairs:
                if grant not in grants.setdefault(token, []):
                    grants[token].append(grant)
    if not grants:
        raise Problem(f"there is no token to import: set one of {', '.join(VARIABLES)}")
    return grants


def _pairs(name: str, value: str) -> list[tuple[str, Grant]]:
    if name in _SCOPES:
        return [(convert(value, Secret), _SCOPES[name])]
    if name == "INVENTORY_WRITE_GRANTS":
        return [
            (entry.token, Grant("inventory", entry.source_instance_id, producer_id=entry.producer_id))
            for entry in decode(value.encode(errors="surrogateescape"), list[_InventoryGrant])
        ]
    return [
        (entry.token, Grant("capture", entry.source_instance_id, harness=entry.harness))
        for entry in decode(value.encode(errors="surrogateescape"), list[_CaptureGrant])
    ]
