"""Applies newer redaction rules to what is already stored. `content_hash` stays as it was."""

from collections import Counter
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import Row, exists, insert, literal, select, update

from seshmagic.hub.access.keys import Key
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import lock
from seshmagic.hub.jobs.queue import Kind, jobs
from seshmagic.hub.jobs.runner import Job
from seshmagic.hub.transcripts import copies as copy_rows
from seshmagic.hub.transcripts import streams
from seshmagic.hub.transcripts.contents import read_content, write_content
from seshmagic.hub.transcripts.sanitising import sanitise, sanitise_header
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.hub.transcripts.uploads import Address
from seshmagic.redaction import RULES_VERSION

_OUTDATED = versions.c.sanitiser_version < RULES_VERSION


async def schedule_outdated(hub: Hub) -> None:
    """Queue every session that has a version sanitised by older rules."""
    queued = select(jobs.c.subject).where(jobs.c.kind == Kind.RESANITISE)
    outdated = (
        select(copies.c.tenant_id, literal(Kind.RESANITISE.value), copies.c.session_key)
        .where(exists().where(versions.c.copy_key == copies.c.key, _OUTDATED))
        .where(~queued.where(jobs.c.subject == copies.c.session_key).exists())
        .distinct()
    )
    async with hub.db.transaction() as tx:
        await tx.execute(insert(jobs).from_select(["tenant_id", "kind", "subject"], outdated))


async def _resanitise(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    [session_key] = session_keys
    await lock(tx, session_key)
    key = await hub.keyring.of(tx, tenant_id)
    for copy in await copy_rows.copies_of(tx, session_key):
        # Longest first, so that the shorter versions find their bytes already there.
        outdated = select(versions).where(versions.c.copy_key == copy.key, _OUTDATED, ~versions.c.deleted)
        for version in await tx.execute(outdated.order_by(versions.c.length.desc())):
            await _rewrite(hub, tx, key, copy, version)
        await streams.trim(tx, key, copy.key)
        tags = sanitise_header({"tags": copy.tags})[0]["tags"]
        await copy_rows.refresh(tx, copy, list(dict.fromkeys(tags)))
    await copy_rows.announce_change(tx, tenant_id, session_key)


async def _rewrite(hub: Hub, tx: Tx, key: Key, copy: Row[Any], version: Row[Any]) -> None:
    body = b"".join(await read_content(tx, key, version))
    sanitised = await hub.offload(len(body), sanitise, msgspec.json.decode(version.header), body)
    columns: dict[str, Any] = {"sanitiser_version": RULES_VERSION}
    if sanitised.redactions:
        columns = await write_content(tx, key, copy.key, version.content_hash, sanitised)
        columns["redactions"] = Counter(version.redactions) + Counter(sanitised.redactions)
        await audit.record(
            tx,
            copy.tenant_id,
            audit.HUB,
            "version_resanitised",
            Address(copy.source, copy.harness, copy.session_id)._asdict(),
            attests=version.content_hash + sanitised.body.stored_hash,
            session_key=copy.session_key,
            version_id=version.id,
        )
    await tx.execute(update(versions).where(versions.c.id == version.id).values(columns))


JOBS = (Job(Kind.RESANITISE, _resanitise),)
