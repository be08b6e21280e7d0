"""The items of a revision: decoding them, filtering them, and what a page says beside each."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import msgspec

from seshmagic.inventory.snapshot import PAYLOAD_TYPES
from seshmagic.protocol.hashes import node_key
from seshmagic.protocol.inventory import Capture, FactKind, Gap, Membership, Payload, Proof, Ref, refs_of
from seshmagic.source.reads.model import CaptureHashes, Filters, ItemKeys, RevisionKind

_CONTENT_HASH = re.compile("sha256:[0-9a-f]{64}")
_PROOFS = [("evidence", tuple[Proof, ...])]
_LONG_LISTS: dict[FactKind, Any] = {
    "node": _PROOFS,
    "membership": _PROOFS,
    "edge": _PROOFS,
    "binding": _PROOFS,
    "gap": [("node_keys", tuple[str, ...]), ("evidence_ids", tuple[str, ...])],
}


@cache
def item_decoder(kind: FactKind) -> Callable[[bytes], Payload]:
    """Decodes into the wire's own type, without the wire's bound on the length of lists."""
    shape = PAYLOAD_TYPES[kind]
    unbounded = msgspec.defstruct(shape.__name__, _LONG_LISTS.get(kind, []), bases=(shape,), kw_only=True)
    decode = msgspec.json.Decoder(unbounded).decode
    return lambda payload: shape(**msgspec.structs.asdict(decode(payload)))


def item_keys(item: Payload) -> ItemKeys:
    return ItemKeys(*map(node_key, refs_of(item)))


def capture_hashes(capture: Capture) -> CaptureHashes:
    revision = capture.transcript_revision
    kind: RevisionKind | None = None if revision is None else "unqualified"
    if revision and capture.destination == "local" and revision == capture.archived_byte_hash:
        kind = "archived_bytes_sha256"
    elif revision and capture.destination == "remote" and _CONTENT_HASH.fullmatch(revision):
        kind = "source_content_hash"
    return CaptureHashes(
        kind, capture.archived_byte_hash, revision if kind == "source_content_hash" else None
    )


class Selection:
    """The part of a revision that filters keep."""

    def __init__(self, filters: Filters, memberships: Iterable[Membership]) -> None:
        self._filters = filters
        self._nodes: set[Ref] = {member.node for member in memberships if self._matches(member)}
        self._keys = set(map(node_key, self._nodes))

    def keeps(self, item: Payload) -> bool:
        if isinstance(item, Membership):
            return self._matches(item)
        if isinstance(item, Gap):
            return not item.node_keys or not self._keys.isdisjoint(item.node_keys)
        refs = refs_of(item)
        return not refs or not self._nodes.isdisjoint(refs)

    def _matches(self, member: Membership) -> bool:
        phase_id, attempt_id = self._filters.phase_id, self._filters.attempt_id
        return phase_id in (None, member.phase_id) and attempt_id in (None, member.attempt_id)
