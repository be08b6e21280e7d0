"""Receives one prepared envelope, by either route."""

from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ARRAY, Row, Uuid, any_, bindparam, insert, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.inserts import insert_rows, inserting_together
from seshmagic.hub.db.keys import lock_all
from seshmagic.hub.deletion.holders import notify_uploader
from seshmagic.hub.deletion.tombstones import SESSION_ERASED, is_erased, refuse_if_deleted
from seshmagic.hub.policy.rulebook import begin_upload, effort
from seshmagic.hub.transcripts import copies as copy_rows
from seshmagic.hub.transcripts.contents import write_content
from seshmagic.hub.transcripts.keys import copy_key, session_key
from seshmagic.hub.transcripts.preparation import Prepared
from seshmagic.hub.transcripts.sanitising import sanitise_again
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.protocol.audit import attested_version
from seshmagic.protocol.envelope import EnvelopeHeader
from seshmagic.protocol.errors import Tombstoned

_HELD = select(versions.c.copy_key, versions.c.stored_hash).where(
    versions.c.copy_key == any_(bindparam("copy_keys", type_=ARRAY(Uuid))),
    versions.c.content_hash == bindparam("content_hash"),
)
_NEW_VERSION = insert(versions).returning(versions.c.id)


class Address(NamedTuple):
    """A copy. `source_instance_id` is None for a batch upload."""

    source_instance_id: str | None
    harness: str
    session_id: str


class Received(NamedTuple):
    stored_hash: bytes
    duplicate: bool


class _RulesChanged(Exception):
    def __init__(self, generation: int) -> None:
        self.generation = generation


async def receive(
    hub: Hub, caller: Caller, address: Address, header: EnvelopeHeader, prepared: Prepared, generation: int
) -> Received:
    """Return only after the commit: the sender may drop its own copy on our word.

    `generation` is that of the tenant's rules with which the envelope was prepared.
    """
    while True:
        try:
            return await _store(hub, caller, address, header, prepared, generation)
        except _RulesChanged as changed:
            rules = await hub.rulebook.recent(caller.tenant_id, changed.generation)
            size = effort(prepared.sanitised.body.size_bytes + len(prepared.sanitised.header), rules.all)
            sanitised = await hub.offload(size, sanitise_again, prepared.sanitised, rules.all)
            prepared, generation = prepared._replace(sanitised=sanitised), rules.generation
            header = copy_rows.decode_header(sanitised.header)
        except Tombstoned:
            if source := address.source_instance_id:
                session = session_key(caller.tenant_id, prepared.fork_id or address.session_id)
                await notify_uploader(hub.db, session, source, address.harness)
            raise


async def _store(
    hub: Hub, caller: Caller, address: Address, header: EnvelopeHeader, prepared: Prepared, generation: int
) -> Received:
    source, harness, session_id = address
    session = session_key(caller.tenant_id, session_id)
    async with hub.db.transaction() as tx:
        if prepared.fork_id:
            await lock_all(tx, [session, fork := session_key(caller.tenant_id, prepared.fork_id)])
            if await is_erased(tx, fork, harness):
                raise Tombstoned(SESSION_ERASED)
        # Deletion takes the session's lock too, so it cannot land between the check and the insert.
        current, is_new = await begin_upload(tx, caller.tenant_id, session)
        if current != generation:
            raise _RulesChanged(current)
        candidates = {}
        if not is_new:
            await refuse_if_deleted(tx, session, source, harness, prepared.content_hash)
            # Batch uploads are the same when id and content are, whatever agent they name.
            candidates = {
                copy.key: copy
                for copy in await copy_rows.copies_of(tx, session)
                if copy.source == source and (source is None or copy.harness == harness)
            }
        if candidates:
            found = await tx.execute(
                _HELD, {"copy_keys": list(candidates), "content_hash": prepared.content_hash}
            )
            if held := found.first():
                await _add_tags(tx, caller, address, candidates[held.copy_key], header)
                return Received(held.stored_hash, duplicate=True)
        key = copy_key(caller.tenant_id, *address)
        async with inserting_together(tx):
            await _add_version(hub, tx, caller, address, key, session, candidates.get(key), header, prepared)
    hub.jobs_added.set()
    return Received(prepared.sanitised.body.stored_hash, duplicate=False)


async def _add_tags(tx: Tx, caller: Caller, address: Address, copy: Row[Any], header: EnvelopeHeader) -> None:
    if (tags := copy_rows.merge_tags(copy.tags, header)) != copy.tags:
        await copy_rows.refresh(tx, copy, tags)
        await copy_rows.announce_change(tx, caller.tenant_id, copy.session_key)
        await audit.record(
            tx, caller.tenant_id, caller.actor, "tags_added", address._asdict(), session_key=copy.session_key
        )


async def _add_version(
    hub: Hub,
    tx: Tx,
    caller: Caller,
    address: Address,
    key: UUID,
    session: UUID,
    copy: Row[Any] | None,
    header: EnvelopeHeader,
    prepared: Prepared,
) -> None:
    tenant_id = caller.tenant_id
    tags = copy_rows.merge_tags(copy.tags if copy else (), header)
    tenant_key = await hub.keyring.of(tx, tenant_id)
    content = await write_content(
        tx, tenant_key, key, prepared.content_hash, prepared.sanitised, is_first=not copy
    )
    version = {
        "copy_key": key,
        "content_hash": prepared.content_hash,
        "source_format": header.source_format,
        "raw_type": prepared.raw_type,
        "started_at": header.started_at,
        "last_activity_at": header.last_activity_at,
        "uploaded_by": caller.actor,
        "fork_id": prepared.fork_id,
        "fork_key": prepared.fork_id and session_key(tenant_id, prepared.fork_id),
    }
    version_id = (await tx.execute(_NEW_VERSION, version | content)).scalar_one()
    if copy:
        await copy_rows.refresh(tx, copy, tags)
    else:
        identity = dict(zip(("source", "harness", "session_id"), address, strict=True))
        keys = {"key": key, "tenant_id": tenant_id, "session_key": session}
        await insert_rows(
            tx, copies, [keys | identity | copy_rows.facets(tenant_id, version_id, header, tags)]
        )
    await copy_rows.announce_change(tx, tenant_id, session)
    await audit.record(
        tx,
        tenant_id,
        caller.actor,
        "version_stored",
        address._asdict(),
        attests=attested_version(prepared.content_hash, content["stored_hash"]),
        envelope=content["header"],
        session_key=session,
        version_id=version_id,
    )
