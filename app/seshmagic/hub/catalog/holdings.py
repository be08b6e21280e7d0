"""Which version of each session answers for a revision of a run.

It is the newest of those that the revision's captures name, or the latest if none of them has ever arrived.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import ColumnElement, FromClause, func, select, true

from seshmagic.hub.catalog.copies import LATEST_VERSIONS, VERSIONS, own_tags, workflow_of
from seshmagic.hub.catalog.model import FormerVersion, Session, Version, decode_header
from seshmagic.hub.catalog.revisions import Published, in_thread_if_many
from seshmagic.hub.catalog.tombstones import IS_ERASURE, IS_OF_COPY
from seshmagic.hub.core.database import Tx, fetch, is_any, select_as
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.schema import copies, former_versions, tombstones, versions
from seshmagic.inventory.labels import CI_ACTOR, REPOSITORY, TAG, WORKFLOW
from seshmagic.inventory.shares import ALWAYS, Period
from seshmagic.inventory.view import RunView
from seshmagic.protocol.hashes import format_hash, parse_hash
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.limits import MAX_TAGS
from seshmagic.protocol.runs import Body, BodyState, RunListItem

T = TypeVar("T")
Dated = TypeVar("Dated", bound=Version | FormerVersion)
Sees = Callable[[FromClause], ColumnElement[bool]]
"""Which rows of a table with a `source` and an `owner` count."""

_SESSIONS_PER_STATEMENT = 10_000
_REWRITES = 4
"""Some harnesses rewrite their file at every turn, and a copy keeps few readings of older versions."""
_CONTENT_HASH = re.compile("sha256:[0-9a-f]{64}")
_TAGS_OF_IDS = ("execution_id:", "workflow_id:", "phase_id:", f"{CI_ACTOR}:")


class Captures(NamedTuple):
    """What a revision says of one transcript. `archived_hash` is a version's `stored_hash`, if unredacted."""

    content_hashes: Collection[bytes]
    archived_hash: bytes | None
    withheld: bool
    periods: tuple[Period, ...] = ALWAYS

    def name(self, version: Version | FormerVersion) -> bool:
        is_archived = self.archived_hash is not None and version.stored_hash == self.archived_hash
        return is_archived or version.content_hash in self.content_hashes


_NOT_CAPTURED = Captures((), None, withheld=False)


def session_of(tenant_id: int, ref: Ref) -> Session:
    return Session(session_key(tenant_id, ref.local_id), ref.harness or "")


async def captures_of(published: Published, inventory: RunView) -> dict[Session, Captures]:
    return await in_thread_if_many(len(inventory.nodes), lambda: dict(each_capture(published, inventory)))


def each_capture(published: Published, inventory: RunView) -> Iterator[tuple[Session, Captures]]:
    """A session's key is made when its turn comes, and `inventory` is not kept: a run may have a million."""
    withheld, transcripts, found = inventory.withheld(), inventory.transcripts(), []
    periods_of = inventory.own_periods(published.published_at, published.first_published_at)
    for ref in transcripts:
        hashes = filter(_CONTENT_HASH.fullmatch, inventory.remote_hashes.get(ref, ()))
        captures = Captures(
            frozenset(map(parse_hash, hashes)) or (),
            bytes.fromhex(digest) if (digest := inventory.archived_hash(ref)) else None,
            ref in withheld,
            periods_of(ref),
        )
        found.append(_NOT_CAPTURED if captures == _NOT_CAPTURED else captures)
    return zip((session_of(published.tenant_id, ref) for ref in transcripts), found, strict=True)


def in_parts(sessions: Iterable[T]) -> Iterator[list[T]]:
    """A statement for each part lets other requests have their turn during a very large run."""
    remaining = iter(sessions)
    while part := list(islice(remaining, _SESSIONS_PER_STATEMENT)):
        yield part


class _Tombstones(NamedTuple):
    """How many of one kind a session has. `is_named` says that a capture names their version."""

    session_key: UUID
    harness: str
    expired: bool
    is_named: bool
    is_erasure: bool
    is_unowned: bool
    amount: int


@dataclass(slots=True)
class _Traces:
    """All that the hub knows of one session. `live` has each copy's latest version, and the named ones."""

    live: list[Version] = field(default_factory=list)
    former: list[FormerVersion] = field(default_factory=list)
    tombstones: list[_Tombstones] = field(default_factory=list)


class Holding(NamedTuple):
    """`version` answers for the session. `dated` gives the run its dates, and may be gone."""

    state: BodyState
    version: Version | None
    captured: list[Version]
    """The live ones of its copy that the revision names, oldest first."""
    named: list[Version | FormerVersion]
    """All that the revision names, of any copy, live or gone."""
    is_captured: bool
    dated: Version | FormerVersion | None
    batches: list[Version | FormerVersion]
    """A stock installation names its workflow only in these."""
    deleted_versions: int
    withheld: bool
    periods: tuple[Period, ...]

    @property
    def follows_latest(self) -> bool:
        return self.version is not None and not self.is_captured

    @property
    def is_whole(self) -> bool:
        """Whether the revision names versions, and none of them is gone."""
        return bool(self.named) and all(isinstance(each, Version) for each in self.named)

    @property
    def distinct(self) -> list[Version]:
        """Of `captured`, the last before each time that the harness rewrote the file, and the newest."""
        return _oldest_first({each.stream_id: each for each in self.captured}.values())[-_REWRITES:]

    def until(self, moment: datetime | None) -> Version | None:
        """The newest captured version with no activity from then on, or else `version`."""
        earlier = (each for each in reversed(self.captured) if moment and each.claimed_until < moment)
        return next(earlier, self.version)

    def body(self, ref: Ref) -> Body:
        body = Body(ref.harness or "", ref.local_id, self.state, deleted_versions=self.deleted_versions)
        body.follows_latest, body.withheld = self.follows_latest, self.withheld
        if version := self.version:
            body.held_as, body.source_instance_id = "batch" if version.is_batch else "source", version.source
            body.content_hash, body.size_bytes = format_hash(version.content_hash), version.size_bytes
            body.started_at = version.started_at
        return body


@dataclass(frozen=True)
class Holdings:
    """`has_unowned` says that a token which is bound to the run's source may be told something else."""

    sessions: dict[Session, Holding]
    has_unowned: bool

    def count_absent(self) -> int:
        """How many bodies never arrived, though their source meant to send them."""
        return sum(each.state == "not_received" and not each.withheld for each in self.sessions.values())


def complete(claimed: RunListItem, held: Collection[Holding]) -> RunListItem:
    """Add what the transcripts say to what the inventory does."""
    item = replace(claimed, follows_latest=any(each.follows_latest for each in held))
    held = [each for each in held if each.periods]  # A fork's origin describes another run.
    dated = [each.dated for each in held if each.dated]
    if dated and claimed.times_from == "arrival":
        item.times_from = "activity"
        item.started_at = min(version.started_at for version in dated)
        item.ended_at = max(version.last_activity_at for version in dated)
    elif dated and claimed.outcome in ("running", "stopped"):
        # Its exit may not have been recorded.
        item.ended_at = max(claimed.ended_at, *(version.last_activity_at for version in dated))
    if not item.labels:
        item.labels = _labels([*dated, *(batch for each in held for batch in each.batches)])
        item.workflow_id = min(item.labels.get(WORKFLOW, ()), default=None)
    if actors := _actors(_last(dated)):
        item.labels = item.labels | {CI_ACTOR: actors}
    return item


def sees_all(_: FromClause) -> ColumnElement[bool]:
    return true()


def sees_only(owner: str | None) -> Sees:
    """What any token that sees this owner's run may see. The run may name a former owner's session."""
    return lambda table: table.c.source.is_not(None) & table.c.owner.is_not_distinct_from(owner)


async def holdings_of(tx: Tx, source: str, named: Mapping[Session, Captures], sees: Sees) -> Holdings:
    """Among the source's copies and the batch uploads that are nobody's."""
    sessions, has_unowned = {}, False
    for part in map(dict, in_parts(named.items())):
        found = await _find_traces(tx, source, part, sees)
        for session, captures in part.items():
            if (traces := found.get(session)) is None:
                sessions[session] = _absent(captures.withheld)
                continue
            sessions[session] = _holding(captures, traces)
            has_unowned |= any(each.source is None for each in _versions_in(traces))
            has_unowned |= any(each.is_unowned for each in traces.tombstones)
    return Holdings(sessions, has_unowned)


async def _find_traces(
    tx: Tx, source: str, named: Mapping[Session, Captures], sees: Sees
) -> dict[Session, _Traces]:
    def reaches(table: FromClause) -> ColumnElement[bool]:
        return ((table.c.source == source) | table.c.source.is_(None)) & sees(table)

    keys = {key for key, _ in named}
    content_hashes = {each for captures in named.values() for each in captures.content_hashes}
    archived_hashes = {captures.archived_hash for captures in named.values() if captures.archived_hash}
    of_copies = is_any(copies.c.session_key, keys), reaches(copies)
    live = await fetch(tx, Version, LATEST_VERSIONS.where(*of_copies))
    if content_hashes or archived_hashes:
        is_named = is_any(versions.c.content_hash, content_hashes) | is_any(
            versions.c.stored_hash, archived_hashes
        )
        older = VERSIONS.where(*of_copies, is_named, versions.c.id != copies.c.latest_version)
        live += await fetch(tx, Version, older)
    former = select_as(FormerVersion, former_versions).where(
        is_any(former_versions.c.session_key, keys), reaches(former_versions)
    )
    stone = tombstones.c
    kinds = (
        select(
            *stone["session_key", "harness", "expired"],
            func.coalesce(is_any(stone.content_hash, content_hashes), False).label("is_named"),
            stone.content_hash.is_(None).label("is_erasure"),
            (stone.source.is_(None) & ~IS_ERASURE).label("is_unowned"),
        )
        # Any other tombstone of a source with no hash only repeats an erasure.
        .where(is_any(stone.session_key, keys))
        .where(IS_ERASURE | (reaches(tombstones) & (stone.content_hash.is_not(None) | IS_OF_COPY)))
        .subquery()
    )
    found: dict[Session, _Traces] = defaultdict(_Traces)
    for version in (each for each in live if each.side_file is None):
        found[version.session].live.append(version)
    for gone in await fetch(tx, FormerVersion, former):
        found[gone.session].former.append(gone)
    for counted in await fetch(tx, _Tombstones, select(kinds, func.count()).group_by(*kinds.c)):
        found[Session(counted.session_key, counted.harness)].tombstones.append(counted)
    return found


@cache
def _absent(withheld: bool) -> Holding:
    """One object for all the sessions of which nothing has arrived."""
    return _holding(Captures((), None, withheld), _Traces())


def _holding(captures: Captures, traces: _Traces) -> Holding:
    known, stones = _versions_in(traces), traces.tombstones
    batches = [each for each in known if each.is_batch]
    named = list(filter(captures.name, known))
    if is_captured := bool(named) or any(each.is_named for each in stones):
        dated, version = _newest(named), _newest(filter(captures.name, traces.live))
        stones = [each for each in stones if each.is_named or each.is_erasure] or ([] if version else stones)
    else:
        dated, version = _latest(known), _latest(traces.live)
    deleted = sum(each.amount for each in stones if not each.expired)
    if version and version.is_batch and deleted and not is_captured:
        version = None
    state: BodyState = "present"
    if version is None:
        state = "deleted" if deleted or (dated and not stones) else "expired" if stones else "not_received"
    withheld = captures.withheld and state == "not_received"
    captured = [
        each for each in filter(captures.name, traces.live) if version and each.copy_key == version.copy_key
    ]
    # A restored version is also among the former ones.
    live = {each.content_hash for each in traces.live}
    named = [each for each in named if isinstance(each, Version) or each.content_hash not in live]
    found = _oldest_first(captured), named, is_captured, dated, batches
    return Holding(state, version, *found, deleted, withheld, captures.periods)


def _versions_in(traces: _Traces) -> list[Version | FormerVersion]:
    return [*traces.live, *traces.former]


def _authority(version: Version | FormerVersion) -> tuple[bool, bool]:
    """Agents can read the token for batch uploads, and nobody's batch may be another source's session."""
    return not version.is_batch, version.source is not None


def _oldest_first(found: Iterable[Dated]) -> list[Dated]:
    """By the source's clock, whenever they arrived. But a version follows those that it extends."""
    reached: dict[object, datetime] = {}
    dated = []
    for version in sorted(found, key=lambda each: (each.size_bytes, each.content_hash or b"")):
        # A former version has left its stream, and so stands alone.
        stream = version.stream_id if isinstance(version, Version) else id(version)
        until = version.claimed_until
        reached[stream] = max(until, reached.get(stream, until))
        dated.append((reached[stream], version))
    return [version for _, version in sorted(dated, key=lambda each: each[0])]


def _last(found: Iterable[Dated]) -> Dated | None:
    return next(reversed(_oldest_first(found)), None)


def _latest(found: Iterable[Dated]) -> Dated | None:
    return max(found, key=lambda each: (_authority(each), each.current_at), default=None)


def _newest(named: Iterable[Dated]) -> Dated | None:
    # A restored version is also among the former ones.
    best_last = sorted(named, key=lambda each: (_authority(each), isinstance(each, Version)))
    by_content = {version.content_hash: version for version in best_last}
    return _last(by_content.values())


def _actors(newest: Version | FormerVersion | None) -> list[str]:
    """An older version, such as a fork's origin, may have come with another run."""
    tags = own_tags(newest) if isinstance(newest, Version) else ()
    return sorted({tag.partition(":")[2] for tag in tags if tag.startswith(f"{CI_ACTOR}:")})


def _labels(described: Iterable[Version | FormerVersion]) -> dict[str, list[str]]:
    found: dict[str, set[str | None]] = {WORKFLOW: set(), TAG: set(), REPOSITORY: set()}
    for version in described:
        if isinstance(version, FormerVersion):
            found[WORKFLOW].add(version.workflow_id)
            continue
        header, tags = decode_header(version.header), own_tags(version)
        found[WORKFLOW].add(workflow_of(header, tags))
        found[TAG].update(tag for tag in tags if not tag.startswith(_TAGS_OF_IDS))
        found[REPOSITORY].add(header.metadata.repo if header.metadata else None)
    labels = {name: sorted(filter(None, values))[:MAX_TAGS] for name, values in found.items()}
    return {name: values for name, values in labels.items() if values}
