"""Hashes every entry that a hub serves, and compares the result with a signed checkpoint."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import islice

from seshmagic.client.audit import Audit
from seshmagic.client.witness import Alarm
from seshmagic.protocol.audit import REVISION_PUBLISHED, Entry, leaf_of
from seshmagic.protocol.canonical import canonical_json
from seshmagic.protocol.errors import Corrupt, Malformed
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.protocol.merkle import Frontier, leaf_hash, proves_consistency, proves_inclusion
from seshmagic.protocol.notes import Checkpoint

_REVISION = ("source_instance_id", "execution_id", "revision_id")


class Publications:
    """A revision is published once. A second entry could vouch for other records, and the tree allows it."""

    def __init__(self) -> None:
        self._first_entries: dict[bytes, int] = {}

    def fault_of(self, entry: Entry) -> str | None:
        """Give it every entry in order."""
        if entry.action == REVISION_PUBLISHED:
            name = sha256(canonical_json([entry.subject.get(part) for part in _REVISION])).digest()[:16]
            if (first := self._first_entries.setdefault(name, entry.index)) != entry.index:
                return f"entry {entry.index} publishes the revision of entry {first} a second time"
        return None


def checked_entries(audit: Audit, checkpoint: Checkpoint) -> Iterator[Entry]:
    """The whole log up to `checkpoint`. Raises `Alarm`, naming the first entry that is wrong."""
    tree, served = Frontier(), audit.entries(limit=checkpoint.size)
    publications = Publications()
    try:
        while tree.size < checkpoint.size:
            page = list(islice(served, MAX_PAGE_ITEMS))
            for entry in page:
                if entry.index != tree.size:
                    raise _missing(tree.size)
                if entry.leaf != leaf_of(entry):
                    raise _altered(entry)
                tree.append(leaf_hash(entry.leaf))
            if not page:
                raise _missing(tree.size)
            hashes = audit.consistency(tree.size, checkpoint.size)
            if not proves_consistency(hashes, tree.size, tree.root, checkpoint.size, checkpoint.root):
                for entry in page:
                    checked_inclusion(audit, entry, checkpoint)
                raise Alarm("rewritten", f"the audit log's hashes after entry {tree.size - 1} were altered")
            for entry in page:
                if fault := publications.fault_of(entry):
                    raise Alarm("rewritten", fault)
                yield entry
    except (Corrupt, Malformed) as error:
        raise Alarm("rewritten", f"the hub cannot prove its audit log: {error}") from None


def checked_inclusion(audit: Audit, entry: Entry, checkpoint: Checkpoint) -> list[bytes]:
    hashes = audit.inclusion(entry.index, checkpoint.size)
    if entry.leaf != leaf_of(entry):
        raise _altered(entry)
    if not proves_inclusion(hashes, entry.leaf, entry.index, checkpoint.size, checkpoint.root):
        raise _altered(entry)
    return hashes


def _missing(index: int) -> Alarm:
    return Alarm("rewritten", f"entry {index} of the audit log is missing")


def _altered(entry: Entry) -> Alarm:
    return Alarm(
        "rewritten",
        f"entry {entry.index} of the audit log was rewritten: the signed checkpoint does not cover what it "
        f"says now ({entry.action} by {entry.actor})",
    )
