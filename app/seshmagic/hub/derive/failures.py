"""Why a run's agents failed, and a job that notes each failed run's cause, by which runs are grouped."""

import hmac
from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import select, update

from seshmagic.harnesses.causes import signature
from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.model import Failure
from seshmagic.hub.catalog.holdings import (
    Holdings,
    captures_of,
    holdings_of,
    sees_all,
    sees_only,
    session_of,
)
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.revisions import Published, run_view_of, select_published
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.core.jobs import Job, Kind
from seshmagic.hub.core.keys import lock_contents
from seshmagic.hub.core.schema import heads, revisions, runs, versions
from seshmagic.hub.derive.indexing import index_missing
from seshmagic.hub.derive.sealing import last_errors
from seshmagic.hub.derive.shares import divisions_of_revision, stream_read
from seshmagic.inventory.shares import Division
from seshmagic.inventory.spending import LastError
from seshmagic.inventory.view import RunView
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.runs import FailedAgent


class FoundError(NamedTuple):
    version: Version
    failure: Failure

    @property
    def reply(self) -> LastError:
        version, failure = self
        named = version.harness, version.session_id, format_hash(version.content_hash)
        return LastError(*named, failure.text, failure.ts_ms, failure.tool_name)


class AgentErrors(NamedTuple):
    agent: FailedAgent
    errors: dict[Ref, FoundError]
    follows_latest: bool


def most_telling(errors: Collection[FoundError]) -> FoundError | None:
    """The latest. An agent's own error comes before that of the command which it made fail."""
    return max(
        errors,
        key=lambda each: (each.version.harness != COMMAND.harness, each.failure.ts_ms or 0),
        default=None,
    )


def _transcripts(agent: FailedAgent) -> list[Ref]:
    return list(dict.fromkeys(filter(None, [*agent.transcripts, agent.command_log])))


async def errors_of(hub: Hub, tx: Tx, tenant_id: int, wanted: Collection[Version]) -> dict[int, FoundError]:
    """The last error of each version that has one, by the version's id."""
    key = await hub.keyring.of(tx, tenant_id)
    found = await last_errors(tx, key, (version.id for version in wanted))
    if unread := [version for version in wanted if version.id not in found]:
        await lock_contents(tx, {version.session_key for version in unread})
        for version in unread:
            # One at a time, because a copy keeps the readings of only a few older versions.
            await index_missing(hub, tx, [version])
            found |= await last_errors(tx, key, [version.id])
    return {each.id: FoundError(each, failure) for each in wanted if (failure := found.get(each.id))}


async def errors_in_run(
    hub: Hub, tx: Tx, published: Published, inventory: RunView, holdings: Holdings
) -> list[AgentErrors]:
    """The last error in each failed agent's transcripts, unless it lies outside the run's shares."""
    failed = inventory.failed_agents()
    sessions = {ref: session_of(published.tenant_id, ref) for agent in failed for ref in _transcripts(agent)}
    held = {ref: holdings.sessions[session] for ref, session in sessions.items()}
    chosen = {
        (agent.node_key, ref): held[ref].until(inventory.resumed_at(agent.ref, ref) if agent.ref else None)
        for agent in failed
        for ref in _transcripts(agent)
    }
    errors = await errors_of(hub, tx, published.tenant_id, list(filter(None, chosen.values())))
    divisions = await divisions_of_revision(tx, published, holdings, set(sessions.values()))
    of_errors = select(versions.c.id, stream_read(versions.c.id)).where(is_any(versions.c.id, errors))
    streams = dict((await tx.execute(of_errors)).all())

    def is_inherited(error: FoundError) -> bool:
        division = divisions.get(error.version.copy_key, Division()).of_stream(streams.get(error.version.id))
        return division.is_inherited(published.run_key, error.failure.ts_ms, error.failure.offset)

    def explain(agent: FailedAgent) -> AgentErrors:
        read = {ref: chosen[agent.node_key, ref] for ref in _transcripts(agent)}
        found = {ref: errors.get(version.id) for ref, version in read.items() if version}
        own = {ref: error for ref, error in found.items() if error and not is_inherited(error)}
        return AgentErrors(agent, own, any(held[ref].follows_latest for ref in read))

    return list(map(explain, failed))


async def _find_cause(hub: Hub, tx: Tx, tenant_id: int, run_keys: list[UUID]) -> None:
    [run_key] = run_keys
    rows = select(runs.c.seen_by).where(runs.c.key == run_key, runs.c.outcome == "failed")
    for published in await select_published(
        tx, heads.c.run_key == run_key, heads.c.revision_key == revisions.c.key
    ):
        inventory = await run_view_of(tx, published)
        named, causes = await captures_of(published, inventory), {}
        for seen_by in (await tx.scalars(rows)).all():
            source = published.header.run.source_instance_id
            sees = sees_only(published.owner) if seen_by == "bound" else sees_all
            holdings = await holdings_of(tx, source, named, sees)
            failed = await errors_in_run(hub, tx, published, inventory, holdings)
            final = (each for each in failed if not each.agent.was_retried)
            causes[seen_by] = most_telling([error for each in final for error in each.errors.values()])
        secret = (await hub.keyring.of(tx, tenant_id)).derive("causes")
        for seen_by, error in causes.items():
            cause = error and hmac.digest(secret, signature(error.failure.text).encode(), "sha256")[:16]
            row = update(runs).where(runs.c.key == run_key, runs.c.seen_by == seen_by)
            await tx.execute(row.values(cause=cause, cause_version=error and error.version.id))


FIND_CAUSE = Job(Kind.FIND_CAUSE, _find_cause)
JOBS = (FIND_CAUSE,)
