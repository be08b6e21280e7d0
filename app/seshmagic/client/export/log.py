"""Saves the audit log, or the part that a filter picks, with what is needed to check it offline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import msgspec

from seshmagic.client.audit import Audit, EntryFilters
from seshmagic.client.export.drafts import drafted
from seshmagic.client.log_checks import checked_entries, checked_inclusion
from seshmagic.protocol.audit import Entry
from seshmagic.protocol.notes import Checkpoint

CHECKPOINT_FILE = "checkpoint.txt"
ENTRIES_FILE = "entries.jsonl"


class SavedEntry(Entry, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """`hashes` is its inclusion proof. A whole log needs none: its entries hash to the checkpoint."""

    hashes: list[bytes] | None = None


def export_log(audit: Audit, checkpoint: Checkpoint, folder: Path, **filters: Unpack[EntryFilters]) -> int:
    """Gives the number of entries. It holds no salts, so it outlives no erasure."""
    if any(value is not None for value in filters.values()):
        entries: Iterator[Entry] = (
            SavedEntry(**msgspec.structs.asdict(entry), hashes=checked_inclusion(audit, entry, checkpoint))
            for entry in audit.entries(**filters)
            if entry.index < checkpoint.size
        )
    else:
        entries = checked_entries(audit, checkpoint)
    count = 0
    with drafted(folder) as draft, (draft / ENTRIES_FILE).open("wb") as file:
        (draft / CHECKPOINT_FILE).write_bytes(checkpoint.note.encode())
        for entry in entries:
            file.write(msgspec.json.encode(entry) + b"\n")
            count += 1
    return count
