"""A native transcript as the envelope that the hub takes. Everything that uploads one comes through here."""

import codecs
import re
import socket
from typing import NamedTuple

import msgspec

from seshmagic.harnesses.discovery.found import check_size
from seshmagic.harnesses.discovery.native import Native
from seshmagic.harnesses.projects import project_of
from seshmagic.protocol.envelope import EnvelopeHeader, Metadata, Origin
from seshmagic.protocol.hashes import content_hash

_PIECE_BYTES = 64 * 1024
_REPOSITORY = re.compile(r"[:/]([^:/@]+/[^:/@]+?)(?:\.git)?/?\Z")


class Sealed(NamedTuple):
    """`repaired` says that bytes which are not UTF-8 became U+FFFD, since an envelope holds text."""

    body: bytes
    content_hash: str
    repaired: bool


def header_of(
    native: Native, *, tags: list[str] | None = None, workflow_id: str | None = None
) -> EnvelopeHeader:
    cwd, remote = native.cwd, native.git_remote
    # Azure DevOps puts `_git` before the name in an HTTPS address, but not in an SSH one.
    repository = _REPOSITORY.search((remote or "").replace("/_git/", "/"))
    return EnvelopeHeader(
        scs_version="1.0",
        origin=Origin(host=socket.gethostname() or "unknown", environment="local"),
        agent=native.format.agent,
        source_format=native.format.name,
        session_id=native.session_id,
        parent_session_id=native.parent_session_id,
        started_at=native.started_at,
        last_activity_at=native.last_activity_at,
        metadata=Metadata(
            repo=repository[1] if repository else None,
            git_remote=remote,
            cwd=cwd,
            project=cwd and project_of(cwd),
            model=native.model,
            source_path=native.path,
            agent_type=native.agent_type,
            workflow_id=workflow_id,
            tags=tags,
        ),
    )


def seal(native: Native, *, workflow_id: str | None = None) -> Sealed:
    return seal_text(header_of(native, workflow_id=workflow_id), native.raw)


def seal_text(header: EnvelopeHeader, text: bytes) -> Sealed:
    """The hash depends only on the text, its format and its id, whoever sends it and whenever."""
    try:
        raw, repaired = _json_string(text, "strict"), False
    except UnicodeDecodeError:
        raw, repaired = _json_string(text, "replace"), True
    body = msgspec.json.encode(msgspec.structs.asdict(header) | {"raw": raw})
    check_size(len(body))
    return Sealed(body, content_hash(raw, header.source_format, header.session_id), repaired)


def _json_string(data: bytes, errors: str) -> msgspec.Raw:
    """Piece by piece, because one emoji would make a whole file's `str` four times its size.

    A character cut off at the end is left out: the harness is still writing it.
    """
    view, start, encoded = memoryview(data), 0, bytearray(b'"')
    while True:
        text, consumed = codecs.utf_8_decode(view[start : start + _PIECE_BYTES], errors, False)
        if not consumed:
            encoded += b'"'
            return msgspec.Raw(encoded)
        encoded += memoryview(msgspec.json.encode(text))[1:-1]
        start += consumed
