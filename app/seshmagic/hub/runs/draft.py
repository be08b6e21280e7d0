"""A revision while it is being assembled, and the rules for that. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal
from uuid import UUID

from seshmagic.hub.runs.keys import WriterKeys
from seshmagic.hub.runs.records import RecordRow
from seshmagic.protocol.errors import Conflict
from seshmagic.protocol.inventory import Revision

WaitingFor = Literal["publish", "manifest", "records", "parent", "conflict"]
Stretches = Mapping[int, Sequence[bytes]]
"""Record names at consecutive ordinals, by the first of those ordinals."""

ANOTHER_RUN = -1
"""Stands for the sequence of a listed record that belongs to another run."""


@dataclass(slots=True)
class Draft:
    """`listed` ordinals have a manifest entry; the first `verified` of them have their records too."""

    tenant_id: int
    key: UUID
    parent_key: UUID | None
    keys: WriterKeys
    header: Revision
    listed: int = 0
    verified: int = 0
    waiting_for: WaitingFor | None = "publish"
    awaited_record: bytes | None = None
    conflict: str | None = None
    publisher: str | None = None
    unsaved: dict[int, Sequence[bytes]] = field(default_factory=dict)
    unsaved_names: set[bytes] = field(default_factory=set)

    @property
    def published(self) -> bool:
        return self.waiting_for is None

    @property
    def fully_listed(self) -> bool:
        return self.listed == self.header.expected_record_count

    @property
    def has_saved_manifests(self) -> bool:
        return self.listed > len(self.unsaved_names)

    def rows_among(self, rows: Mapping[bytes, RecordRow]) -> list[RecordRow] | None:
        """The listed records in ordinal order, if every manifest is unsaved and every record is in `rows`."""
        if self.has_saved_manifests:
            return None
        prefix = self.keys.record_prefix
        try:
            return [rows[prefix + name] for start in sorted(self.unsaved) for name in self.unsaved[start]]
        except KeyError:
            return None


def new_stretches(start: int, names: Sequence[bytes], held: Stretches) -> dict[int, Sequence[bytes]]:
    """The parts of a manifest that are not held yet. Where it overlaps what is held, it must agree."""
    stop = start + len(names)
    slots = {
        ordinal: name
        for first, stretch in held.items()
        if first < stop and first + len(stretch) > start
        for ordinal, name in enumerate(stretch, first)
    }
    if not slots:
        return {start: names}
    fresh: dict[int, Sequence[bytes]] = {}
    for taken, group in groupby(enumerate(names, start), key=lambda entry: entry[0] in slots):
        entries = list(group)
        if not taken:
            fresh[entries[0][0]] = [name for _, name in entries]
        elif any(slots[ordinal] != name for ordinal, name in entries):
            raise Conflict("`record_ids` disagrees with an earlier manifest about an ordinal")
    return fresh


def check_records(header: Revision, sequences: Sequence[int]) -> None:
    if ANOTHER_RUN in sequences:
        raise Conflict("a listed record belongs to another run")
    if max(sequences, default=0) > header.sequence_high_watermark:
        raise Conflict("a listed record is above `sequence_high_watermark`")


def check_succession(draft: Draft, head_key: UUID | None, head_sequence: int | None) -> None:
    if draft.parent_key != head_key:
        raise Conflict(
            "the run already has a first revision"
            if draft.parent_key is None
            else "`parent_revision_id` is no longer the head of the run"
        )
    if head_sequence is not None and draft.header.revision_sequence <= head_sequence:
        raise Conflict("`revision_sequence` is not above the parent's")


def spans_of(start: int, sequences: Sequence[int], longest: int) -> Iterator[tuple[int, int, int]]:
    """Cut ordinals into (first ordinal, first sequence, length) wherever the sequences stop counting up."""
    first = 0
    for index in range(1, len(sequences) + 1):
        if (
            index == len(sequences)
            or index - first == longest
            or sequences[index] != sequences[index - 1] + 1
        ):
            yield start + first, sequences[first], index - first
            first = index
