"""A session's text: which of its versions must be read, and the bytes that each reading covers.

A version is *covered* while another, which is not deleted, holds all that it does. The others are *distinct*,
and search and totals use them all. The latest version is always distinct.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import ARRAY, Uuid, any_, bindparam, delete, exists, func, insert, select

from seshmagic.harnesses.formats import FORMATS, UNKNOWN
from seshmagic.harnesses.reading import continues_at_ms
from seshmagic.hub.catalog.chunks import CHUNK_BYTES, Joined
from seshmagic.hub.catalog.copies import IS_LIVE, VERSIONS
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.streams import Streams, tail_of
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any
from seshmagic.hub.core.schema import copies, covered_versions, postings, readings, requests, versions
from seshmagic.hub.derive.lines import keeps_texts
from seshmagic.protocol.limits import MAX_ENVELOPE_BYTES


class Text(NamedTuple):
    """The bytes that one reading covers: those of the files that `version` continues, then its own."""

    version: Version
    earlier: tuple[Version, ...] = ()

    @property
    def earlier_ids(self) -> list[int]:
        return [each.id for each in self.earlier]

    @property
    def own_start(self) -> int:
        """An earlier file whose last line is unfinished is given a newline."""
        return sum(each.size_bytes + bool(each.sealed_tail) for each in self.earlier)

    @property
    def size_bytes(self) -> int:
        return self.own_start + self.version.size_bytes

    def parts(self, low: int, high: int) -> Iterator[tuple[Version, int, int]]:
        """Bytes `low` to `high`, as ranges of files. One that takes the added newline ends past its file."""
        start = 0
        for each in self.earlier:
            size_bytes = each.size_bytes + bool(each.sealed_tail)
            if low < start + size_bytes and high > start:
                yield each, max(low - start, 0), min(high - start, size_bytes)
            start += size_bytes
        if high >= start:
            yield self.version, max(low - start, 0), high - start


async def read_ranges(streams: Streams, wanted: Sequence[tuple[Text, int, int]]) -> list[Joined]:
    """Bytes `low` to `high` of each text, in one round trip."""
    parts = [list(text.parts(low, high)) for text, low, high in wanted]
    fetched = iter(await streams.ranges(list(chain.from_iterable(parts))))
    return [
        Joined(
            [
                Joined([content, [b"\n"]]) if high > version.size_bytes else content
                for (version, _, high), content in zip(ranges, islice(fetched, len(ranges)), strict=True)
            ]
        )
        for ranges in parts
    ]


async def text_of(tx: Tx, version: Version, earlier_ids: Sequence[int]) -> Text:
    """That of a stored reading. `tx` must be the snapshot in which the reading was found."""
    if not earlier_ids:
        return Text(version)
    found = await fetch(tx, Version, VERSIONS.where(is_any(versions.c.id, earlier_ids)))
    return Text(version, tuple(sorted(found, key=lambda each: earlier_ids.index(each.id))))


async def join_files(streams: Streams, wanted: Sequence[Version], distinct: Sequence[Version]) -> list[Text]:
    """The text of each wanted version of one copy, given the copy's distinct versions, oldest first."""
    files = {
        each.id: each
        for each in (*distinct, *wanted)
        if FORMATS.get(each.source_format, UNKNOWN).has_continuations
    }
    if len(files) < 2:
        return [Text(version) for version in wanted]
    beginnings = await streams.ranges(
        [(each, 0, min(each.size_bytes, CHUNK_BYTES)) for each in files.values()]
    )
    began_ms = {
        each.id: continues_at_ms(each.source_format, b"".join(beginning).partition(b"\n")[0]) or 0
        for each, beginning in zip(files.values(), beginnings, strict=True)
    }
    newest = {began_ms[each.id]: each for each in distinct if each.id in files}
    return [
        Text(version, tuple(newest[ms] for ms in sorted(newest) if ms < began_ms.get(version.id, 0)))
        for version in wanted
    ]


_other = versions.alias("other")
_IS_COVERED = exists().where(
    covered_versions.c.version_id == versions.c.id,
    _other.c.id == covered_versions.c.covered_by,
    ~_other.c.deleted,
)
IS_DISTINCT = (versions.c.id == copies.c.latest_version) | ~_IS_COVERED
"""Of a row of `VERSIONS`. It also holds for one that has not been compared yet."""
_DISTINCT = (
    VERSIONS.add_columns(exists().where(covered_versions.c.version_id == versions.c.id))
    .where(copies.c.session_key == any_(bindparam("session_keys", type_=ARRAY(Uuid))), IS_LIVE, IS_DISTINCT)
    .order_by(versions.c.current_at, versions.c.id)
)


async def distinct_versions(streams: Streams, session_keys: Collection[UUID]) -> dict[UUID, list[Version]]:
    """By copy, oldest first. Notes those that a longer one begins with. Hold `lock_contents`."""
    tx, by_stream = streams.tx, defaultdict(list)
    rows = (await tx.execute(_DISTINCT, {"session_keys": list(session_keys)})).all()
    found = [Version(*row[:-1]) for row in rows]
    # Otherwise a version that is latest again could cover the one that covers it.
    if uncovered := [row.id for row in rows if row[-1]]:
        await tx.execute(delete(covered_versions).where(is_any(covered_versions.c.version_id, uncovered)))
    for version in found:
        by_stream[version.copy_key, version.stream_id, version.source_format].append(version)
    covered: dict[int, int] = {}
    for sharing in by_stream.values():
        longest = max(sharing, key=lambda each: (each.length, each.size_bytes, each.is_latest))
        for version in sharing:
            if version is not longest and not version.is_latest and await _begins(streams, version, longest):
                covered[version.id] = longest.id
    await note_covered(tx, covered)
    by_copy = defaultdict(list)
    for version in found:
        if version.id not in covered:
            by_copy[version.copy_key].append(version)
    return by_copy


async def _begins(streams: Streams, version: Version, longer: Version) -> bool:
    """Both are of one stream, so only the tail can differ."""
    if not version.sealed_tail:
        return True
    [there] = await streams.ranges([(longer, version.length, version.size_bytes)])
    return b"".join(there) == tail_of(streams.key, version)


async def note_covered(tx: Tx, covered: Mapping[int, int]) -> None:
    """By the id of each version, that of the one which covers it."""
    if covered:
        rows = [{"version_id": version, "covered_by": other} for version, other in covered.items()]
        await tx.execute(insert(covered_versions), rows)


_words = select(func.unnest(postings.c["keys"]))
_newer = requests.alias("newer")
_ADDS_NOTHING = select(
    exists().where(readings.c.id == bindparam("older"))
    & ~exists(
        _words.where(postings.c.reading_id == bindparam("older")).except_(
            _words.where(postings.c.reading_id == bindparam("newer"))
        )
    )
    & ~exists().where(
        requests.c.reading_id == bindparam("older"),
        ~exists().where(
            _newer.c.reading_id == bindparam("newer"),
            _newer.c.key == requests.c.key,
            func.coalesce(_newer.c.output_tokens, -1) >= func.coalesce(requests.c.output_tokens, -1),
        ),
    )
)


async def adds_nothing(
    hub: Hub, streams: Streams, older: Version, newer: Version, reading_ids: Mapping[int, int]
) -> bool:
    """Whether the newer version has every text, tool, edited path and request of the older."""
    parameters = {"older": reading_ids[older.id], "newer": reading_ids[newer.id]}
    is_too_large = max(older.size_bytes, newer.size_bytes) > MAX_ENVELOPE_BYTES
    if is_too_large or not await streams.tx.scalar(_ADDS_NOTHING, parameters):
        return False
    # The index knows no word order, so only the texts can show that every phrase survives.
    contents = await streams.ranges([(each, 0, each.size_bytes) for each in (older, newer)])
    return await hub.offload(older.size_bytes + newer.size_bytes, keeps_texts, older.source_format, *contents)
