"""Compares each version with the one before it, and each source's copy of a session with the longest.

The verdicts are kept, so the report reads no transcript and no pair is read twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Uuid,
    any_,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from seshmagic.harnesses.formats import FORMATS
from seshmagic.harnesses.reading import continues_at_ms
from seshmagic.hub.catalog.chunks import CHUNK_BYTES
from seshmagic.hub.catalog.copies import KEPT_VERSIONS, LATEST_VERSIONS
from seshmagic.hub.catalog.model import BesideUnowned, Version
from seshmagic.hub.catalog.streams import WINDOW_BYTES, Streams, open_streams, tail_of
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any
from seshmagic.hub.core.jobs import Job, Kind
from seshmagic.hub.core.keys import lock_contents, lock_for_rewriting
from seshmagic.hub.core.schema import comparisons, copies, versions
from seshmagic.hub.derive.lines import Outcome, compare_windows, set_beside
from seshmagic.hub.ingest.rules import Rulebook, effort
from seshmagic.protocol.errors import Corrupt

_sessions = any_(bindparam("sessions", type_=ARRAY(Uuid)))
_LATEST = LATEST_VERSIONS.where(copies.c.session_key == _sessions)
_LOG_FORMATS = {name: known.name for name, known in FORMATS.items() if known.append_only}


def _of_previous(column: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.lag(column).over(
        partition_by=[versions.c.copy_key, case(_LOG_FORMATS, value=versions.c.source_format)],
        # Among equal times a retry may have overtaken the shorter version.
        order_by=[versions.c.last_activity_at, versions.c.size_bytes, versions.c.id],
    )


_is_append = (
    (_of_previous(versions.c.stream_id) == versions.c.stream_id)
    & (_of_previous(versions.c.length) <= versions.c.length)
    & _of_previous(versions.c.sealed_tail.is_(None))
)
# With those in the recovery window, or an agent could hide a rewrite by deleting either version.
_neighbours = (
    KEPT_VERSIONS.with_only_columns(
        _of_previous(versions.c.id).label("older_id"), versions.c.id, _is_append.label("is_append")
    )
    .where(copies.c.session_key == _sessions, versions.c.source_format.in_(_LOG_FORMATS))
    .subquery()
)
_SUCCESSIONS = select(_neighbours.c.older_id, _neighbours.c.id).where(~_neighbours.c.is_append)
"""Neighbours in time that the storage alone does not show to be an append."""
_KEPT = select(*comparisons.c["older_id", "newer_id", "session_key"]).where(
    comparisons.c.session_key == _sessions
)
_FORGET = delete(comparisons).where(
    comparisons.c.older_id == bindparam("older"), comparisons.c.newer_id == bindparam("newer")
)


class _Pair(NamedTuple):
    older: Version
    newer: Version
    across_sources: bool


async def _compare_sessions(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    # Nearly every upload is a plain append, and for those no lock is taken.
    fresh, stale = await _changes(tx, session_keys)
    if not (changed := {pair.older.session_key for pair in fresh} | {row.session_key for row in stale}):
        return
    await lock_contents(tx, changed)
    fresh, stale = await _changes(tx, list(changed))
    for row in stale:
        await tx.execute(_FORGET, {"older": row.older_id, "newer": row.newer_id})
    for pair in fresh:
        verdict, line = await _judge(hub, tx, tenant_id, pair)
        ids = {"older_id": pair.older.id, "newer_id": pair.newer.id, "session_key": pair.older.session_key}
        outcome = {"across_sources": pair.across_sources, "verdict": verdict, "line": line}
        await tx.execute(insert(comparisons), {"tenant_id": tenant_id, **ids, **outcome})


async def _changes(tx: Tx, session_keys: list[UUID]) -> tuple[list[_Pair], list[Any]]:
    """The pairs that lack a verdict, and the verdicts that lack a pair."""
    sessions = {"sessions": session_keys}
    rivals = _rivals(await fetch(tx, Version, _LATEST, sessions))
    is_across = {(pair.older.id, pair.newer.id): True for pair in rivals}
    is_across |= dict.fromkeys(await tx.execute(_SUCCESSIONS, sessions), False)
    kept = await tx.execute(_KEPT, sessions)
    stale = [row for row in kept if is_across.pop((row.older_id, row.newer_id), None) is None]
    if not is_across:
        return [], stale
    named = KEPT_VERSIONS.where(is_any(versions.c.id, chain.from_iterable(is_across)))
    by_id = {version.id: version for version in await fetch(tx, Version, named)}
    # A version that was purged just now has queued this job again.
    live = ((ids, across) for ids, across in is_across.items() if by_id.keys() >= {*ids})
    return [_Pair(by_id[older], by_id[newer], across) for (older, newer), across in live], stale


def _rivals(live: Sequence[Version]) -> Iterator[_Pair]:
    """A batch upload is no rival."""
    by_session: dict[object, list[Version]] = defaultdict(list)
    for version in live:
        if version.is_latest and not version.is_batch:
            by_session[version.session].append(version)
    for latest in by_session.values():
        *others, longest = sorted(latest, key=lambda version: (version.size_bytes, version.id))
        yield from (_Pair(other, longest, across_sources=True) for other in others)


async def _judge(hub: Hub, tx: Tx, tenant_id: int, pair: _Pair) -> tuple[str, int | None]:
    older, newer, across_sources = pair
    if older.stored_hash == newer.stored_hash:
        return "identical", None
    in_history = exists().where(
        versions.c.copy_key == newer.copy_key, versions.c.content_hash == older.content_hash
    )
    if across_sources and await tx.scalar(select(in_history)):
        return "extended", None
    streams = await open_streams(hub, tx, tenant_id)
    try:
        if older.stream_id == newer.stream_id and older.size_bytes <= newer.size_bytes:
            [end] = await streams.ranges([(newer, older.length, older.size_bytes)])
            if older.length <= newer.length and b"".join(end) == tail_of(streams.key, older):
                return "extended", None
        beginnings = await streams.ranges(
            [(each, 0, min(each.size_bytes, CHUNK_BYTES)) for each in (older, newer)]
        )
        began = [
            continues_at_ms(each.source_format, b"".join(beginning).partition(b"\n")[0])
            for each, beginning in zip((older, newer), beginnings, strict=True)
        ]
        if began[0] != began[1] and (across_sources or began[1] is not None):
            return "extended", None  # The session went on in a new file.
        verdict, line = await _compare_texts(hub, streams, older, newer)
    except Corrupt:
        return "unreadable", None
    # Size orders copies only roughly, since their encodings may differ.
    # A wrong clock can put a beginning last: a retry if it is fast, or any version if it was then set back.
    may_be_cut = not across_sources and newer.id > older.id and newer.claimed_until > older.claimed_until
    if verdict == "shortened" and not may_be_cut:
        return "extended", None
    return verdict, line


async def _compare_texts(hub: Hub, streams: Streams, older: Version, newer: Version) -> Outcome:
    rules = (await hub.state(Rulebook).current(streams.tx, older.tenant_id)).all
    older_low = newer_low = lines = 0
    window_bytes = WINDOW_BYTES
    while True:
        ranges = [
            (each, low, min(low + window_bytes, each.size_bytes))
            for each, low in ((older, older_low), (newer, newer_low))
        ]
        are_last = [high == each.size_bytes for each, _, high in ranges]
        size = effort(sum(high - low for _, low, high in ranges), rules)
        found = await hub.offload(size, compare_windows, await streams.ranges(ranges), are_last, rules)
        if isinstance(found, Outcome):
            return found._replace(line=found.line and found.line + lines)
        older_low, newer_low, lines = (
            older_low + found.older_bytes,
            newer_low + found.newer_bytes,
            lines + found.lines,
        )
        window_bytes = WINDOW_BYTES if found.lines else 2 * window_bytes


async def _match_unowned(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    """Note for each source's copy whether a batch upload that is nobody's holds the same session."""
    [session] = session_keys
    await lock_for_rewriting(tx, session)
    latest = await fetch(tx, Version, LATEST_VERSIONS.where(copies.c.session_key == session))
    streams, rules = (
        await open_streams(hub, tx, tenant_id),
        (await hub.state(Rulebook).current(tx, tenant_id)).all,
    )
    unowned = {version.harness: version for version in latest if version.source is None}
    for version in latest:
        if version.source is not None and (other := unowned.get(version.harness)):
            standing: BesideUnowned = "ahead"
            if version.content_hash != other.content_hash:
                # No encoding is so much longer, so the rest of a far larger log is sure to be ahead.
                own_bytes = min(version.size_bytes, 4 * other.size_bytes + WINDOW_BYTES)
                own, unowned_text = await streams.ranges(
                    [(version, 0, own_bytes), (other, 0, other.size_bytes)]
                )
                texts = [(version.source_format, own), (other.source_format, unowned_text)]
                size = effort(own_bytes + other.size_bytes, rules)
                standing = await hub.offload(size, set_beside, texts, rules)
            await tx.execute(
                update(copies).where(copies.c.key == version.copy_key).values(beside_unowned=standing)
            )


MATCH_UNOWNED = Job(Kind.MATCH_UNOWNED, _match_unowned)
COMPARE = Job(Kind.COMPARE, _compare_sessions, batch_size=200)
JOBS = (COMPARE, MATCH_UNOWNED)
