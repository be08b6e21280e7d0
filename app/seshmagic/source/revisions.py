"""Published revisions. A run stores each distinct fact once, and a revision only lists their ids."""

import operator
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import accumulate, count
from typing import NamedTuple

import msgspec

from seshmagic.inventory.resolver.section import in_chunks
from seshmagic.inventory.snapshot import SECTIONS, Snapshot
from seshmagic.protocol.inventory import FactKind
from seshmagic.source.database import Database
from seshmagic.source.journal import RunRow

CHUNK_FACTS = 4096
_snapshot_decoder = msgspec.json.Decoder(Snapshot)


class Published(NamedTuple):
    """`sequence` counts a run's revisions from 1. `snapshot` is abridged."""

    run_id: int
    sequence: int
    parent_snapshot_id: str | None
    published_at: float
    snapshot: Snapshot


class StoredFact(NamedTuple):
    fact_id: int
    kind: FactKind
    payload: bytes


class Revisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def head(self, run: RunRow) -> Published | None:
        return next(self._select(run, "sequence = ?", run.head_sequence), None)

    def get(self, run: RunRow, snapshot_id: str) -> Published | None:
        return next(self._select(run, "snapshot_id = ?", snapshot_id), None)

    def after(self, run: RunRow, sequence: int = 0, limit: int = -1) -> list[Published]:
        """Retained revisions past `sequence`, oldest first."""
        return list(self._select(run, "sequence > ? ORDER BY sequence LIMIT ?", sequence, limit))

    def whole_snapshot(self, revision: Published) -> Snapshot:
        sql = "SELECT coalesce(whole_snapshot, snapshot) FROM revisions WHERE run_id = ? AND sequence = ?"
        (snapshot,) = self._database.execute(sql, (revision.run_id, revision.sequence)).fetchone()
        return _snapshot_decoder.decode(snapshot)

    def oldest_sequence(self, run: RunRow) -> int:
        sql = "SELECT coalesce(min(sequence), 0) FROM revisions WHERE run_id = ?"
        sequence: int = self._database.execute(sql, (run.run_id,)).fetchone()[0]
        return sequence

    def fact_ids(
        self, revision: Published, kind: FactKind, start: int = 0, stop: int | None = None
    ) -> list[int]:
        """The ids at those positions of one section."""
        stop = revision.snapshot.counts.of(kind) if stop is None else stop
        first = start // CHUNK_FACTS
        rows = self._database.execute(
            "SELECT fact_ids FROM revision_chunks"
            " WHERE run_id = ? AND sequence = ? AND kind = ? AND chunk BETWEEN ? AND ? ORDER BY chunk",
            (revision.run_id, revision.sequence, kind, first, (stop - 1) // CHUNK_FACTS),
        )
        ids: list[int] = []
        for (packed,) in rows:
            ids += _unpack(packed)
        return ids[start - first * CHUNK_FACTS : stop - first * CHUNK_FACTS]

    def payloads(self, fact_ids: Sequence[int]) -> list[bytes]:
        """The compact JSON of those facts, in the order asked."""
        rows = self._database.execute(
            "SELECT payload FROM json_each(?) AS wanted CROSS JOIN facts ON fact_id = wanted.value",
            (msgspec.json.encode(fact_ids).decode(),),
        )
        return [payload for (payload,) in rows]

    def facts(self, revision: Published, kinds: Sequence[FactKind] = SECTIONS) -> Iterator[StoredFact]:
        """Every fact of a revision in order, read a chunk at a time."""
        for kind in kinds:
            for start in range(0, revision.snapshot.counts.of(kind), CHUNK_FACTS):
                ids = self.fact_ids(revision, kind, start, start + CHUNK_FACTS)
                for fact_id, payload in zip(ids, self.payloads(ids), strict=True):
                    yield StoredFact(fact_id, kind, payload)

    def publish(
        self, run: RunRow, snapshot: Snapshot, sections: Mapping[FactKind, Iterable[bytes]], now: float
    ) -> bool:
        """Make `snapshot` the head, unless the head has moved since `run` was read."""
        sequence, abridged = run.head_sequence + 1, snapshot.abridged()
        whole = None if abridged is snapshot else msgspec.json.encode(snapshot)
        with self._database.write() as db:
            moved = db.execute(
                "UPDATE runs SET head_sequence = ? WHERE run_id = ? AND head_sequence = ?",
                (sequence, run.run_id, run.head_sequence),
            )
            if not moved.rowcount:
                return False
            db.execute(
                "INSERT INTO revisions VALUES"
                " (?1, ?2, ?3, (SELECT snapshot_id FROM revisions WHERE run_id = ?1 AND sequence = ?2 - 1),"
                " ?4, ?5, ?6)",
                (run.run_id, sequence, snapshot.snapshot_id, now, msgspec.json.encode(abridged), whole),
            )
            for kind, payloads in sections.items():
                for chunk, ids in enumerate(self._store_facts(run, kind, payloads)):
                    row = run.run_id, sequence, kind, chunk, _pack(ids)
                    db.execute("INSERT INTO revision_chunks VALUES (?, ?, ?, ?, ?)", row)
        return True

    def _store_facts(self, run: RunRow, kind: FactKind, payloads: Iterable[bytes]) -> Iterator[list[int]]:
        """Store those that the run lacks, and give the ids of all, a chunk at a time."""
        db = self._database.connection
        rows = db.execute(
            "SELECT fact_id, payload FROM facts WHERE run_id = ? AND kind = ?", (run.run_id, kind)
        )
        held = {sha256(payload).digest(): fact_id for fact_id, payload in rows}
        for chunk in in_chunks(payloads, CHUNK_FACTS):
            ids = [held.get(sha256(payload).digest()) if held else None for payload in chunk]
            new = [
                (run.run_id, kind, payload) for payload, known in zip(chunk, ids, strict=True) if not known
            ]
            db.executemany("INSERT INTO facts (run_id, kind, payload) VALUES (?, ?, ?)", new)
            # Under the write lock, one statement's ids are consecutive.
            (last,) = db.execute("SELECT last_insert_rowid()").fetchone()
            new_ids = count(last - len(new) + 1)
            yield [known or next(new_ids) for known in ids]

    def prune(self, run: RunRow, through_sequence: int) -> int:
        """Drop revisions up to that one, never the head, and the facts that only they used."""
        with self._database.write() as db:
            dropped = db.execute(
                "DELETE FROM revisions WHERE run_id = ? AND sequence <= ?",
                (run.run_id, min(through_sequence, run.head_sequence - 1)),
            ).rowcount
            if dropped:
                unused = {
                    row[0] for row in db.execute("SELECT fact_id FROM facts WHERE run_id = ?", (run.run_id,))
                }
                for (packed,) in db.execute(
                    "SELECT fact_ids FROM revision_chunks WHERE run_id = ?", (run.run_id,)
                ):
                    unused.difference_update(_unpack(packed))
                db.executemany("DELETE FROM facts WHERE fact_id = ?", zip(sorted(unused)))
        return dropped

    def _select(self, run: RunRow, condition: str, *parameters: object) -> Iterator[Published]:
        rows = self._database.execute(
            "SELECT sequence, parent_snapshot_id, published_at, snapshot FROM revisions"
            f" WHERE run_id = ? AND {condition}",
            (run.run_id, *parameters),
        ).fetchall()
        for sequence, parent, published_at, snapshot in rows:
            yield Published(run.run_id, sequence, parent, published_at, _snapshot_decoder.decode(snapshot))


def _pack(ids: list[int]) -> bytes:
    return zlib.compress(struct.pack(f"<{len(ids)}q", *map(operator.sub, ids, [0, *ids])))


def _unpack(packed: bytes) -> Iterator[int]:
    deltas = zlib.decompress(packed)
    return accumulate(struct.unpack(f"<{len(deltas) // 8}q", deltas))
