"""Reads of the log and its proofs."""

from sqlalchemy import ColumnElement, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.audit.entries import audit_entries
from seshmagic.hub.audit.sequencer import current_checkpoint, public_key
from seshmagic.hub.audit.tree import hashes_of, statement_of
from seshmagic.hub.context import Hub
from seshmagic.hub.http.queries import Paged, Time, read_cursor, write_cursor
from seshmagic.hub.runs.revisions import find
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.lookup import Narrowing, locate
from seshmagic.protocol.audit import Entry, Hashes, Proof, leaf_of
from seshmagic.protocol.errors import Corrupt, Malformed
from seshmagic.protocol.ids import Count, Id
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.merkle import Span, consistency_path, inclusion_path
from seshmagic.protocol.notes import VerifierKey, epoch_key
from seshmagic.protocol.replies import Page


class EntryFilter(Paged, kw_only=True):
    """`start` is the first index to look at. `actor` is a token id, `operator` or `hub`."""

    start: Count | None = None
    newest_first: bool = False
    session_id: Id | None = None
    actor: Id | None = None
    action: Id | None = None
    since: Time | None = None
    until: Time | None = None


async def verifier_key(hub: Hub, caller: Caller) -> VerifierKey:
    checkpoint = await current_checkpoint(hub, caller.tenant_id)
    async with hub.db.read() as tx:
        return epoch_key(await public_key(hub, tx, caller.tenant_id), checkpoint.epoch)


async def list_entries(hub: Hub, caller: Caller, query: EntryFilter) -> Page[Entry]:
    start, position = query.start, audit_entries.c.position
    if query.cursor is None:
        await current_checkpoint(hub, caller.tenant_id)
    else:
        start = read_cursor(query.cursor, Count)
    listed = select(audit_entries).where(position.is_not(None), *_conditions(caller.tenant_id, query))
    if start is not None:
        listed = listed.where(position <= start if query.newest_first else position >= start)
    listed = listed.order_by(position.desc() if query.newest_first else position).limit(query.limit + 1)
    async with hub.db.read() as tx:
        rows = (await tx.execute(listed)).all()
    items = []
    for row in rows[: query.limit]:
        said = statement_of(row)
        fields = {name: getattr(said, name) for name in said.__struct_fields__}
        items.append(Entry(**fields, index=row.position, leaf=leaf_of(said)))
    return Page(items, write_cursor(rows[-1].position) if len(rows) > query.limit else None)


async def inclusion(hub: Hub, caller: Caller, index: int, size: int) -> Hashes:
    if index >= size:
        raise Malformed("`index` must be below `size`")
    return await _hashes(hub, caller, size, inclusion_path(index, size))


async def consistency(hub: Hub, caller: Caller, old_size: int, size: int) -> Hashes:
    if old_size > size:
        raise Malformed("`from` must not be above `to`")
    return await _hashes(hub, caller, size, consistency_path(old_size, size))


async def revision_proof(hub: Hub, caller: Caller, run: Run, revision_id: str | None) -> Proof:
    caller.require(run.source_instance_id)
    async with hub.db.read() as tx:
        published = await find(tx, caller.tenant_id, run, revision_id)
    return await _proof(hub, caller, audit_entries.c.revision_key == published.key)


async def version_proof(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Proof:
    async with hub.db.read() as tx:
        version = await locate(tx, caller, session_id, narrowing)
    return await _proof(
        hub,
        caller,
        audit_entries.c.session_key == version.session_key,
        audit_entries.c.version_id == version.id,
    )


def _conditions(tenant_id: int, query: EntryFilter) -> list[ColumnElement[bool]]:
    conditions = [audit_entries.c.tenant_id == tenant_id]
    if query.session_id is not None:
        conditions.append(audit_entries.c.session_key == session_key(tenant_id, query.session_id))
    if query.actor is not None:
        conditions.append(audit_entries.c.actor == query.actor)
    if query.action is not None:
        conditions.append(audit_entries.c.action == query.action)
    if query.since is not None:
        conditions.append(audit_entries.c.at >= query.since)
    if query.until is not None:
        conditions.append(audit_entries.c.at <= query.until)
    return conditions


async def _hashes(hub: Hub, caller: Caller, size: int, path: list[Span]) -> Hashes:
    async with hub.db.read() as tx:
        last = audit_entries.c.tenant_id == caller.tenant_id, audit_entries.c.position >= size - 1
        first_beyond = select(audit_entries.c.position).where(*last).order_by(audit_entries.c.position)
        if size and await tx.scalar(first_beyond.limit(1)) is None:
            raise Malformed("the log is not that long")
        return Hashes(await hashes_of(tx, caller.tenant_id, path))


async def _proof(hub: Hub, caller: Caller, *about: ColumnElement[bool]) -> Proof:
    """Of the newest entry that attests the thing: re-sanitising a version attests it again."""
    checkpoint = await current_checkpoint(hub, caller.tenant_id)
    attesting = audit_entries.c.salt.is_not(None), audit_entries.c.position < checkpoint.size
    newest = select(audit_entries).where(*about, *attesting).order_by(audit_entries.c.id.desc()).limit(1)
    async with hub.db.read() as tx:
        if (row := (await tx.execute(newest)).first()) is None:
            raise Corrupt("the audit log has no entry for this; the operator should run 'seshmagic check'")
        hashes = await hashes_of(tx, caller.tenant_id, inclusion_path(row.position, checkpoint.size))
    return Proof(row.position, leaf_of(statement_of(row)), row.salt, hashes, checkpoint.note)
