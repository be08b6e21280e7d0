"""A run's facts as wire records: split to fit, and numbered once so that revisions share them."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from seshmagic.inventory.labels import CI_ACTOR, label_of
from seshmagic.inventory.snapshot import SECTIONS
from seshmagic.protocol.inventory import FactKind, Proof
from seshmagic.protocol.limits import KIB, MAX_LIST_ITEMS, MAX_RECORD_BYTES
from seshmagic.source.revisions import CHUNK_FACTS, Published

if TYPE_CHECKING:
    from seshmagic.source import Source

_MAX_PAYLOAD_BYTES = MAX_RECORD_BYTES - 8 * KIB
"""Leaves room for the record's own ids."""
_ACTOR = f'"locator":"{CI_ACTOR}:'.encode()


class Numbered(NamedTuple):
    first_sequence: int
    parts: int
    fact_id: int
    kind: FactKind

    @property
    def end(self) -> int:
        return self.first_sequence + self.parts


def record_id(sequence: int) -> str:
    return f"{sequence:x}"


def split(payload: bytes) -> list[bytes]:
    """A fact as one or more facts that the wire allows, which together keep every item of its lists."""
    if len(payload) <= _MAX_PAYLOAD_BYTES and payload.count(b",") < MAX_LIST_ITEMS:
        return [payload]
    fact: dict[str, Any] = msgspec.json.decode(payload)
    lists = {name: items for name, items in fact.items() if isinstance(items, list) and items}
    length = MAX_LIST_ITEMS
    while True:
        cuts = [[items[at : at + length] for at in range(0, len(items), length)] for items in lists.values()]
        # A list that runs out repeats its first item: a gap without nodes would concern the whole run.
        parts = [
            msgspec.json.encode(
                fact | {name: cut or lists[name][:1] for name, cut in zip(lists, row, strict=True)}
            )
            for row in zip_longest(*cuts)
        ] or [payload]
        if length == 1 or max(map(len, parts)) <= _MAX_PAYLOAD_BYTES:
            return parts
        length //= 2


def _payloads(source: "Source", fact_ids: list[int]) -> list[bytes]:
    return [_without_actor(each) if _ACTOR in each else each for each in source.revisions.payloads(fact_ids)]


def _without_actor(payload: bytes) -> bytes:
    fact: dict[str, Any] = msgspec.json.decode(payload)
    if isinstance(fact.get("evidence"), list):
        proofs = msgspec.convert(fact["evidence"], list[Proof])
        fact["evidence"] = [
            each for each in proofs if not (label := label_of(each)) or label.name != CI_ACTOR
        ]
    return msgspec.json.encode(fact)


def number(source: "Source", revision: Published) -> list[Numbered]:
    """A revision's facts in order, giving sequences to those that have none yet."""
    database, revisions = source.database, source.revisions
    listed = [(fact_id, kind) for kind in SECTIONS for fact_id in revisions.fact_ids(revision, kind)]
    numbered: list[Numbered] = []
    # Sequences never fall behind the clock's microseconds. So a state directory that was restored from a
    # backup, or copied into a machine image, does not give out numbers that a hub has already seen.
    floor = int(source.clock() * 1e6)
    for start in range(0, len(listed), CHUNK_FACTS):
        kinds = dict(listed[start : start + CHUNK_FACTS])
        with database.write():
            known = _known(source, list(kinds))
            if new := [fact_id for fact_id in kinds if fact_id not in known]:
                known |= _assign(source, revision.run_id, new, floor)
        numbered += [Numbered(*known[fact_id], fact_id, kind) for fact_id, kind in kinds.items()]
    return numbered


def _known(source: "Source", fact_ids: list[int]) -> dict[int, tuple[int, int]]:
    rows = source.database.execute(
        "SELECT fact_id, first_sequence, parts FROM json_each(?) CROSS JOIN fact_records ON fact_id = value",
        (msgspec.json.encode(fact_ids).decode(),),
    )
    return {fact_id: (first, parts) for fact_id, first, parts in rows}


def _assign(source: "Source", run_id: int, fact_ids: list[int], floor: int) -> dict[int, tuple[int, int]]:
    db = source.database.connection
    (last,) = db.execute("SELECT max(last_sequence, ?) FROM record_counter", (floor,)).fetchone()
    assigned = {}
    for fact_id, payload in zip(fact_ids, _payloads(source, fact_ids), strict=True):
        parts = len(split(payload))
        assigned[fact_id] = last + 1, parts
        last += parts
    db.executemany(
        "INSERT INTO fact_records VALUES (?, ?, ?, ?)",
        ((fact_id, run_id, *place) for fact_id, place in assigned.items()),
    )
    db.execute("UPDATE record_counter SET last_sequence = ?", (last,))
    return assigned


def encode(source: "Source", revision: Published, facts: Sequence[Numbered]) -> Iterator[tuple[int, bytes]]:
    """Each record's sequence and JSON. Stored payloads are spliced in, not decoded."""
    opening = msgspec.json.encode({"run": revision.snapshot.run, "producer_id": source.producer_id})[:-1]
    for start in range(0, len(facts), CHUNK_FACTS):
        chunk = facts[start : start + CHUNK_FACTS]
        payloads = _payloads(source, [fact.fact_id for fact in chunk])
        for fact, payload in zip(chunk, payloads, strict=True):
            parts = [payload] if fact.parts == 1 else split(payload)
            for sequence, part in enumerate(parts, fact.first_sequence):
                yield (
                    sequence,
                    b'%b,"record_id":"%b","producer_sequence":%d,"fact":{"kind":"%b","payload":%b}}'
                    % (opening, record_id(sequence).encode(), sequence, fact.kind.encode(), part),
                )
