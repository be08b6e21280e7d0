"""Keeps each copy in step with its versions: which is latest, its tags, and the fields to filter by.

Writers hold the session's lock.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, FromClause, Select, bindparam, exists, insert, literal, select, update

from seshmagic.harnesses.formats import SIDE_FILE
from seshmagic.hub.catalog.model import Copy, FormerVersion, Version, decode_header
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Inserts, Tx, fetch, is_any, select_as
from seshmagic.hub.core.jobs import Job, Kind, enqueue
from seshmagic.hub.core.keys import label, lock_all, lock_contents
from seshmagic.hub.core.schema import (
    copies,
    expired_readings,
    former_versions,
    jobs,
    run_sessions,
    tenants,
    versions,
)
from seshmagic.protocol.envelope import EnvelopeHeader, Metadata
from seshmagic.protocol.errors import TooLarge
from seshmagic.protocol.limits import MAX_TAGS

_WORKFLOW_TAG = "workflow_id:"

OF_COPY = versions.c.copy_key == copies.c.key
IS_LIVE = copies.c.latest_version.is_not(None)
"""Whether a copy has a version that is not deleted."""

IS_SIDE_FILE = versions.c.source_format.startswith(SIDE_FILE)
"""A side file is never latest. It is served, and kept, only while a transcript of its copy is."""

COPIES = select_as(Copy, copies)
STORED_VERSIONS = select_as(Version, versions, copies).join_from(copies, versions, OF_COPY)
"""Deleted ones too, until their bytes are erased."""
IS_KEPT = ~versions.c.deleted | versions.c.recoverable
KEPT_VERSIONS = STORED_VERSIONS.where(IS_KEPT)
"""Those that are served, or that an admin can still restore. Scrubs, retention and erasure reach them all."""
VERSIONS = STORED_VERSIONS.where(~versions.c.deleted)
# Joined by the version alone: given `copy_key` too, the planner expects one row and sorts every session.
LATEST_VERSIONS = select_as(Version, versions, copies).join_from(
    copies, versions, versions.c.id == copies.c.latest_version
)


def latest_of(copy_key: ColumnElement[Any]) -> Select[Any]:
    """The one rule for which version is latest. Retries can reorder uploads, so arrival only breaks ties."""
    return (
        select(*versions.c["id", "header", "started_at", "last_activity_at"])
        .where(versions.c.copy_key == copy_key, ~versions.c.deleted, ~IS_SIDE_FILE)
        .order_by(versions.c.current_at.desc(), versions.c.id.desc())
        .limit(1)
    )


def first_sent_until(copy_key: ColumnElement[Any]) -> ColumnElement[Any]:
    """How far a copy's earliest version reaches. An original's ends before its fork's, even once resumed."""
    return (
        select(versions.c.last_activity_at)
        .where(versions.c.copy_key == copy_key, ~versions.c.deleted, ~IS_SIDE_FILE)
        .order_by(versions.c.current_at, versions.c.id)
        .limit(1)
        .correlate_except(versions)
        .scalar_subquery()
    )


_OF_SESSION = COPIES.where(copies.c.session_key == bindparam("session_key"))
_LATEST = latest_of(bindparam("copy_key"))
_UPDATE = update(copies).where(copies.c.key == bindparam("copy_key"))
_TAGGED = (
    select(versions.c.header, versions.c.added_tags)
    .where(versions.c.copy_key == bindparam("copy_key"), ~versions.c.deleted)
    .order_by(versions.c.id)
)
_FORGET_COMPARISON = (
    update(copies).where(copies.c.session_key == bindparam("session")).values(beside_unowned=None)
)


async def copies_of(tx: Tx, session_key: UUID) -> list[Copy]:
    return await fetch(tx, Copy, _OF_SESSION, {"session_key": session_key})


def is_named(session_key: UUID | ColumnElement[Any]) -> ColumnElement[bool]:
    """A condition on `versions`: it is of this session, or of a fork that was sent under its id."""
    version, copy = versions.alias(), copies.alias()
    own = select(version.c.id).where(version.c.copy_key == copy.c.key, copy.c.session_key == session_key)
    return versions.c.id.in_(own.union(select(version.c.id).where(version.c.sent_key == session_key)))


async def lock_named(tx: Tx, session_key: UUID, *, contents: bool = False) -> set[UUID]:
    """Lock, and give, the sessions of all versions that this id names. With `contents`, take both locks."""
    forks = select(copies.c.session_key).where(OF_COPY, versions.c.sent_key == session_key)
    held: set[UUID] = set()
    # A fork may arrive while we wait, but not once the parent's lock is ours.
    while more := {session_key, *await tx.scalars(forks)} - held:
        if contents:
            await lock_contents(tx, more)
        await lock_all(tx, more)
        held |= more
    return held


def stands_for(other: FromClause, copy: FromClause) -> ColumnElement[bool]:
    """Whether `copy` is a batch upload of the session that `other` holds, and so is not listed beside it."""
    is_own = (other.c.source == copy.c.source) & ~other.c.is_batch
    agrees = copy.c.source.is_(None) & other.c.beside_unowned.in_([literal("ahead"), literal("behind")])
    same_id = (other.c.session_key == copy.c.session_key) & (other.c.harness == copy.c.harness)
    return copy.c.is_batch & same_id & (is_own | agrees)


def tags_of(header: EnvelopeHeader) -> list[str]:
    return (header.metadata and header.metadata.tags) or []


def merge_tags(held: Iterable[str], header: EnvelopeHeader) -> list[str]:
    tags = list(dict.fromkeys([*held, *tags_of(header)]))
    if len(tags) > MAX_TAGS:
        raise TooLarge(f"`metadata.tags` would give the session more than {MAX_TAGS} tags")
    return tags


def workflow_of(header: EnvelopeHeader, tags: list[str]) -> str | None:
    tagged = (tag.removeprefix(_WORKFLOW_TAG) for tag in tags if tag.startswith(_WORKFLOW_TAG))
    return (header.metadata and header.metadata.workflow_id) or next(tagged, None)


def facets(
    tenant_id: int, version_id: int, header: EnvelopeHeader, times: Sequence[datetime], tags: list[str]
) -> dict[str, Any]:
    """The columns of a copy whose latest version has this header, and began and ended at these times."""
    metadata = header.metadata or Metadata()
    workflow_id = workflow_of(header, tags)
    filterable = {
        "origin_host": header.origin.host,
        "origin_environment": header.origin.environment,
        "origin_deployment": header.origin.deployment,
        "agent": header.agent,
        "source_format": header.source_format,
        "parent_session_id": header.parent_session_id,
        "workflow_id": workflow_id,
        "repo": metadata.repo,
        "git_remote": metadata.git_remote,
        "cwd": metadata.cwd,
        "project": metadata.project,
        "model": metadata.model,
        "source_path": metadata.source_path,
    }
    labels = [label(tenant_id, facet, value) for facet, value in filterable.items() if value is not None]
    return {
        "tags": tags,
        "labels": labels + [label(tenant_id, "tag", tag) for tag in tags],
        "latest_version": version_id,
        "started_at": times[0],
        "last_activity_at": times[1],
        "host": header.origin.host,
        "repo": metadata.repo,
        "workflow_id": workflow_id,
    }


async def due_columns(tx: Tx, copy: Copy, tags: list[str] | None = None) -> dict[str, Any]:
    """What a copy's row should say. Unless `tags` are given, they are gathered from its versions."""
    of_copy = {"copy_key": copy.key}
    if (latest := (await tx.execute(_LATEST, of_copy)).first()) is None:
        # Totals go on grouping and filtering the requests that retention has left.
        if await tx.scalar(select(exists().where(expired_readings.c.copy_key == copy.key))):
            return {"latest_version": None, "host": ""}
        return {
            "latest_version": None,
            "tags": [],
            "labels": [],
            "host": "",
            "repo": None,
            "workflow_id": None,
        }
    if tags is None:
        found = await tx.execute(_TAGGED, of_copy)
        tags = [*{tag: None for header, added in found for tag in (*tags_of(decode_header(header)), *added)}]
    times = latest.started_at, latest.last_activity_at
    return facets(copy.tenant_id, latest.id, decode_header(latest.header), times, tags)


async def refresh_copy(tx: Tx, copy: Copy, tags: list[str] | None = None) -> None:
    await tx.execute(_UPDATE, {"copy_key": copy.key, **await due_columns(tx, copy, tags)})


async def hide_versions(tx: Tx, *conditions: ColumnElement[bool], recoverable: bool = False) -> list[Version]:
    """Stop serving these versions, and give them. Unless `recoverable`, an `ERASE` job must follow."""
    hidden = await _mark(tx, KEPT_VERSIONS.where(*conditions), deleted=True, recoverable=recoverable)
    await _keep_dates(tx, hidden)
    return hidden


async def restore_versions(tx: Tx, *conditions: ColumnElement[bool]) -> list[Version]:
    return await _mark(
        tx, STORED_VERSIONS.where(versions.c.recoverable, *conditions), deleted=False, recoverable=False
    )


async def _mark(tx: Tx, chosen: Select[Any], **state: bool) -> list[Version]:
    marked = await fetch(tx, Version, chosen)
    await tx.execute(
        update(versions).where(is_any(versions.c.id, (each.id for each in marked))).values(state)
    )
    for tenant_id, session_key in {(version.tenant_id, version.session_key) for version in marked}:
        await describe_session(tx, tenant_id, session_key)
    return marked


async def _keep_dates(tx: Tx, hidden: list[Version]) -> None:
    """For the runs that name these versions' sessions, so that their dates outlive their transcripts."""
    # A run that awaits its summary may name anything. Its job ends as its `run_sessions` appear.
    summaries = is_any(jobs.c.kind, [Kind.SUMMARISE_RUN.value, Kind.RESUMMARISE_RUN.value])
    of_tenant = is_any(jobs.c.tenant_id, {version.tenant_id for version in hidden})
    is_unknown = await tx.scalar(select(exists().where(of_tenant, summaries)))
    naming = select(*run_sessions.c["session_key", "content_hashes", "archived_hash"]).where(
        is_any(run_sessions.c.session_key, {version.session_key for version in hidden})
    )
    named: dict[UUID, set[bytes | None]] = {}
    for session_key, content_hashes, archived_hash in await tx.execute(naming):
        named.setdefault(session_key, set()).update(content_hashes, [archived_hash])
    kept = []
    for version in (each for each in hidden if each.side_file is None):
        if is_unknown or version.session_key in named:
            hashes = version.content_hash, version.stored_hash
            # A hash would confirm a guess at erased text, so it stays only if an inventory holds it anyway.
            keeps_hashes = is_unknown or not named[version.session_key].isdisjoint(hashes)
            kept.append(
                FormerVersion(
                    version.session_key,
                    version.harness,
                    version.source,
                    version.is_batch,
                    version.content_hash if keeps_hashes else None,
                    version.stored_hash if keeps_hashes else None,
                    version.started_at,
                    version.last_activity_at,
                    version.current_at,
                    version.size_bytes,
                    workflow_of(decode_header(version.header), own_tags(version)),
                    version.claimed_until,
                )
            )
    if kept:
        await tx.execute(insert(former_versions), list(map(asdict, kept)))


def own_tags(version: Version) -> list[str]:
    """Unlike its copy's, these do not grow with later versions."""
    return [*tags_of(decode_header(version.header)), *version.added_tags]


async def describe_session(tx: Tx, tenant_id: int, session_key: UUID) -> None:
    """Call after any change to a session's versions but an upload."""
    held = await copies_of(tx, session_key)
    for copy in held:
        await refresh_copy(tx, copy)
    await announce_change(tx, tenant_id, session_key, {copy.source for copy in held})


async def announce_change(
    into: Tx | Inserts, tenant_id: int, session_key: UUID, owners: set[str | None], *, is_new: bool = False
) -> None:
    """Have all that is derived from a session brought up to date. `owners` are those of its copies.

    A session that `is_new` has one version, and so nothing to compare.
    """
    kinds = [Kind.INDEX, Kind.RETIME_RUNS] + ([] if is_new else [Kind.COMPARE])
    if None in owners and len(owners) > 1:
        await (into.tx if isinstance(into, Inserts) else into).execute(
            _FORGET_COMPARISON, {"session": session_key}
        )
        kinds.append(Kind.MATCH_UNOWNED)
    await enqueue(into, tenant_id, session_key, kinds)


async def queue_sessions(tx: Tx, kind: Kind, *conditions: ColumnElement[bool]) -> None:
    """One job for each session that has a copy which meets the conditions."""
    chosen = select(copies.c.tenant_id, literal(kind.value), copies.c.session_key).where(*conditions)
    await tx.execute(insert(jobs).from_select(["tenant_id", "kind", "subject"], chosen.distinct()))


def is_queued(kind: Kind) -> ColumnElement[bool]:
    return exists().where(jobs.c.kind == kind.value, jobs.c.subject == copies.c.session_key)


async def retention_days_of(tx: Tx, tenant_id: int) -> int | None:
    days: int | None = await tx.scalar(select(tenants.c.retention_days).where(tenants.c.id == tenant_id))
    return days


async def _describe(_: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    await lock_all(tx, session_keys)
    for session_key in session_keys:
        await describe_session(tx, tenant_id, session_key)


DESCRIBE = Job(Kind.DESCRIBE, _describe, batch_size=50)
JOBS = (DESCRIBE,)
