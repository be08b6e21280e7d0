"""Every read takes a `View`, and reaches the database only through it.

To the caller's `Relations` it adds single lookups, freshness and the log of reads. The tables that it passes
on as they are hang off the rows of those relations by id.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    bindparam,
    exists,
    func,
    or_,
    select,
    union,
)

from seshmagic.hub.catalog.copies import DESCRIBE, VERSIONS, retention_days_of
from seshmagic.hub.catalog.holdings import Captures, Holdings, holdings_of
from seshmagic.hub.catalog.lookup import Lookups, Narrowing, awaits_comparison, choose
from seshmagic.hub.catalog.model import Session, Version
from seshmagic.hub.catalog.revisions import Published, find_revision, select_published
from seshmagic.hub.core import schema
from seshmagic.hub.core.access import Caller, Token, find_tokens
from seshmagic.hub.core.audit import Readable
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Single, Tx, fetch
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.jobs import Job, Kind, catch_up
from seshmagic.hub.core.keys import run_key, session_key
from seshmagic.hub.core.schema import NO_SOURCE as NO_SOURCE
from seshmagic.hub.core.schema import blocks as blocks
from seshmagic.hub.core.schema import call_totals as call_totals
from seshmagic.hub.core.schema import charges as charges
from seshmagic.hub.core.schema import comparisons as comparisons
from seshmagic.hub.core.schema import copy_totals as copy_totals
from seshmagic.hub.core.schema import counted_calls as counted_calls
from seshmagic.hub.core.schema import deliveries as deliveries
from seshmagic.hub.core.schema import facts as facts
from seshmagic.hub.core.schema import heads as heads
from seshmagic.hub.core.schema import links as links
from seshmagic.hub.core.schema import postings as postings
from seshmagic.hub.core.schema import requests as requests
from seshmagic.hub.core.schema import run_sessions as run_sessions
from seshmagic.hub.core.schema import shares as shares
from seshmagic.hub.derive.comparisons import MATCH_UNOWNED
from seshmagic.hub.derive.failures import FIND_CAUSE
from seshmagic.hub.derive.indexing import INDEX, freshen
from seshmagic.hub.derive.risk_rules import RiskRules, risk_rules_of
from seshmagic.hub.derive.runs import RESUMMARISE, refresh_run_list
from seshmagic.hub.derive.subtotals import SUBTOTAL
from seshmagic.hub.read.relations import Relations
from seshmagic.protocol.audit import SESSIONS_LISTED
from seshmagic.protocol.errors import NotFound, Unauthenticated, Unavailable
from seshmagic.protocol.ids import normal_email
from seshmagic.protocol.inventory import Run
from seshmagic.serving.requests import keep_checking

AWAITED_SESSIONS = 200
"""A read waits for a backlog of up to this many sessions, and reports a longer one."""
_AWAITED_SUBTOTALS = 2000
"""Adding a session up is much quicker than indexing it."""

_VERSION = VERSIONS.where(schema.versions.c.id == bindparam("id"))
_ANY_JOB = select(schema.jobs.c.id).where(schema.jobs.c.tenant_id == bindparam("tenant_id")).limit(1)
_ANY_JOB_OF_RUN = _ANY_JOB.where(exists().where(run_sessions.c.session_key == schema.jobs.c.subject))
_PENDING_SUBTOTALS = select(func.count(schema.jobs.c.subject.distinct())).where(
    schema.jobs.c.tenant_id == bindparam("tenant_id"), schema.jobs.c.kind == Kind.SUBTOTAL.value
)


class View(Relations):
    def __init__(self, hub: Hub, caller: Caller) -> None:
        super().__init__(caller)
        self.hub = hub

    def acting_as(self, scope: str) -> "View":
        """What the same token sees under another scope. Raises `Unauthenticated` if it lacks that."""
        return View(self.hub, self.caller.token.acting_as((scope,)))

    def also_as(self, scope: str) -> "View | None":
        """As `acting_as`, for an answer that has more in it under another scope."""
        try:
            return self.acting_as(scope)
        except Unauthenticated:
            return None

    # Single things

    def require(self, source: str | None, harness: str | None = None) -> None:
        """Refuse a request that names what the token is not bound to, so that it does not look empty.

        For a token of an owner or a team, what it may not see is absent.
        """
        if source is not None and not self.reach.names_people:
            self.caller.require(source, harness=harness)

    async def sees_run(self, run: Run) -> bool:
        if not self.reach.names_people:
            return self.caller.may(run.source_instance_id)
        named = {"run_key": run_key(self.tenant_id, run)}
        return bool(await self.hub.db.single.execute(self.built(_run_key), named))

    async def revision(self, tx: Tx, run: Run, revision_id: str | None) -> Published:
        """The named revision, or the head."""
        self.require(run.source_instance_id)
        return await find_revision(tx, self.tenant_id, run, revision_id, self.reach.covers(schema.revisions))

    async def revisions_until(self, tx: Tx, newest: Published, sequence: int, limit: int) -> list[Published]:
        """Of the same run, newest first."""
        of_run = schema.revisions.c.run_key == newest.run_key
        return await select_published(tx, of_run, schema.revisions.c.sequence <= sequence, limit=limit)

    async def holdings(self, tx: Tx, run: Run, named: Mapping[Session, Captures]) -> Holdings:
        self.require(run.source_instance_id)
        return await holdings_of(tx, run.source_instance_id, named, self.reach.covers)

    async def retention_days(self) -> int | None:
        async with self.hub.db.read() as tx:
            return await retention_days_of(tx, self.tenant_id)

    async def recovery_window_seconds(self) -> int:
        window = select(schema.tenants.c.recovery_window_seconds).where(schema.tenants.c.id == self.tenant_id)
        async with self.hub.db.read() as tx:
            return int((await tx.execute(window)).scalar_one())

    def tokens_of(self, name: str) -> Select[Any]:
        """The ids of all that a person or a machine has ever had, or that were given this name."""
        tokens = schema.tokens.c
        is_theirs = (tokens.person == normal_email(name)) | (tokens.machine == name) | (tokens.name == name)
        return select(tokens.id).where(tokens.tenant_id == self.tenant_id, is_theirs)

    async def tokens_expiring(self, tx: Tx, within: timedelta) -> list[Token]:
        """Before or after now. Show each only under a source in `sources`."""
        tokens = schema.tokens
        near = tokens.c.expires_at.between(func.now() - within, func.now() + within)
        return await find_tokens(
            tx, tokens.c.tenant_id == self.tenant_id, tokens.c.revoked_at.is_(None), near
        )

    async def candidates(
        self, session_id: str, narrowing: Narrowing, *, batches: bool = True
    ) -> list[Version]:
        """The pinned or latest version of each visible copy with this id. Hold no connection while asking."""
        for source in narrowing.source_instance_id:
            self.require(source, narrowing.harness)
        lookups = self.built(_lookups)
        find = partial(lookups.candidates, self.hub.db.single, self.tenant_id, session_id, narrowing, batches)
        found = await find()
        if awaits_comparison(found) and narrowing.content_hash is None:
            await self.refresh_copies()
            return await find()
        return found

    async def version(self, session_id: str, narrowing: Narrowing, *, batches: bool = True) -> Version:
        """The version that an id means. It may be a fork's that was sent under this id."""
        return choose(await self.candidates(session_id, narrowing, batches=batches))

    async def session(self, session_id: str, narrowing: Narrowing) -> Version:
        """As `version`, but a fork does not pass for its parent."""
        version = await self.version(session_id, narrowing)
        if version.session_id != session_id and narrowing.content_hash is None:
            raise NotFound("the hub holds only a fork that was sent under this id")
        return version

    async def reload(self, tx: Tx | Single, version: Version) -> Version:
        """The version as this transaction sees it."""
        for found in await fetch(tx, Version, _VERSION, {"id": version.id}):
            return found
        raise NotFound("the hub holds no such transcript")

    async def key(self, tx: Tx) -> Key:
        return await self.hub.keyring.of(tx, self.tenant_id)

    async def risk_rules(self, tx: Tx) -> RiskRules:
        return await risk_rules_of(tx, await self.key(tx), self.tenant_id)

    async def log_read(self, *read: Readable) -> None:
        """Await this before serving any of their text. The request ends if such a version goes."""
        await self.hub.read_log.record(self.caller, *read)
        for each in read:
            if isinstance(each, Version):
                keep_checking(partial(self._require_unchanged, each))

    async def log_listing(self, *listed: Readable) -> None:
        """Await this before serving their titles."""
        await self.hub.read_log.record(self.caller, *listed, action=SESSIONS_LISTED)

    async def _require_unchanged(self, version: Version) -> None:
        require_same_text(version, await self.reload(self.hub.db.single, version))

    # Freshness

    async def catch_up(self, *jobs: Job) -> None:
        await catch_up(self.hub, self.tenant_id, *jobs)

    async def refresh_runs(self) -> None:
        """Call before reading `runs`, `run_sessions` or `shares`, to see every acknowledged change."""
        await refresh_run_list(self.hub, self.tenant_id)

    async def run_backlog(self, *, with_causes: bool = False) -> int:
        """As `refresh_runs`. Gives how many visible runs are still stale: after a failure or an upgrade."""
        await self.refresh_runs()
        counted = self.built(_stale_runs, with_causes)
        [(stale,)] = await self.hub.db.single.execute(counted, {})
        if 0 < stale <= AWAITED_SESSIONS:
            await self.catch_up(RESUMMARISE)
            if with_causes:
                await self.catch_up(FIND_CAUSE)
            [(stale,)] = await self.hub.db.single.execute(counted, {})
        return int(stale)

    async def refresh_copies(self) -> bool:
        """Find out which batch uploads are sessions of their own, and say whether any was in doubt."""
        return await catch_up(self.hub, self.tenant_id, DESCRIBE, MATCH_UNOWNED)

    async def index(self, session_ids: Iterable[str]) -> None:
        """Call before reading these sessions' readings, to see every upload that was acknowledged."""
        await freshen(self.hub, self.tenant_id, [session_key(self.tenant_id, each) for each in session_ids])

    async def index_backlog(self) -> int:
        """How many visible sessions are still unindexed, after a short backlog of uploads is cleared."""
        async with self.hub.db.read() as tx:
            uploaded, unindexed = (await tx.execute(self.built(_backlog))).one()
        if 0 < uploaded <= AWAITED_SESSIONS:
            await self.catch_up(INDEX)
            return await self.count_unindexed()
        return int(unindexed)

    async def refresh_charges(self) -> int:
        """Call before reading `charges`. Gives how many visible sessions they do not yet reflect."""
        if not await self.hub.db.single.execute(_ANY_JOB, {"tenant_id": self.tenant_id}):
            return 0
        await self.index_backlog()
        await self.refresh_runs()
        [(pending,)] = await self.hub.db.single.execute(_PENDING_SUBTOTALS, {"tenant_id": self.tenant_id})
        if 0 < pending <= _AWAITED_SUBTOTALS:
            await self.catch_up(SUBTOTAL)
        async with self.hub.db.read() as tx:
            return (
                await tx.execute(self.built(_waiting, Kind.INDEX, Kind.REREAD, Kind.SUBTOTAL))
            ).scalar_one()

    async def refresh_run_charges(self) -> int:
        """As `refresh_charges`, but uploads that belong to no run keep nobody waiting."""
        is_due = await self.hub.db.single.execute(_ANY_JOB_OF_RUN, {"tenant_id": self.tenant_id})
        return await self.refresh_charges() if is_due else 0

    async def count_unindexed(self) -> int:
        async with self.hub.db.read() as tx:
            return (await tx.execute(self.unindexed)).scalar_one()

    @property
    def unindexed(self) -> Select[int]:
        """Counts the visible sessions that have changed since they were indexed, or await a new reading."""
        return self.built(_unindexed)


def require_same_text(served: Version, present: Version) -> None:
    if present.stored_hash != served.stored_hash:
        raise Unavailable("the transcript was redacted again while it was read; try again")


def _lookups(view: View) -> Lookups:
    return Lookups.of(view.reach.covers(schema.copies))


def _run_key(view: View) -> Select[Any]:
    of_head = heads.c.run_key == bindparam("run_key"), heads.c.revision_key == view.revisions.c.key
    return select(heads.c.run_key).where(*of_head)


def _stale_runs(view: View, with_causes: bool) -> Select[Any]:
    jobs, revisions = schema.jobs, view.revisions

    def subjects(kind: Kind, *conditions: ColumnElement[bool]) -> Select[Any]:
        return select(jobs.c.subject).where(
            jobs.c.tenant_id == view.tenant_id, jobs.c.kind == kind.value, *conditions
        )

    has_failed = jobs.c.attempts > 0
    changed = subjects(Kind.RETIME_RUNS, has_failed)
    if not view.sees_all:
        changed = changed.where(jobs.c.subject.in_(select(view.jobs.c.subject)))
    stale = union(
        subjects(Kind.RESUMMARISE_RUN),
        *([subjects(Kind.FIND_CAUSE)] if with_causes else []),
        subjects(Kind.SUMMARISE_RUN, has_failed),
        select(run_sessions.c.run_key).where(run_sessions.c.session_key.in_(changed)),
    ).subquery()
    return (
        select(func.count())
        .join_from(stale, heads, heads.c.run_key == stale.c.subject)
        .join(revisions, revisions.c.key == heads.c.revision_key)
    )


def _backlog(view: View) -> Select[int, int]:
    return select(_waiting(view, Kind.INDEX).scalar_subquery(), view.unindexed.scalar_subquery())


def _unindexed(view: View) -> Select[int]:
    return _waiting(view, Kind.INDEX, Kind.REREAD, Kind.EXTRACT)


def _waiting(view: View, *kinds: Kind) -> Select[int]:
    """Counts the visible sessions that have a job of these kinds."""
    jobs = schema.jobs
    pending = select(jobs.c.subject).where(
        jobs.c.tenant_id == view.tenant_id, or_(*(jobs.c.kind == kind.value for kind in kinds))
    )
    if not view.sees_all:
        pending = pending.where(exists().where(view.charged_copies.c.session_key == jobs.c.subject))
    return select(func.count()).select_from(pending.distinct().subquery())
