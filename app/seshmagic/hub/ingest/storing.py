"""Stores prepared uploads, by whatever route they came."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import ARRAY, Uuid, any_, bindparam, delete, update

from seshmagic.harnesses.formats import side_file_name
from seshmagic.hub.catalog.copies import (
    VERSIONS,
    announce_change,
    copies_of,
    facets,
    merge_tags,
    refresh_copy,
    tags_of,
)
from seshmagic.hub.catalog.model import Address, Copy, Version, believable, decode_header
from seshmagic.hub.catalog.streams import Streams, open_streams
from seshmagic.hub.catalog.tombstones import covering, notify_uploader, refusal_for
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Inserts, Tx, fetch
from seshmagic.hub.core.keys import copy_key, session_key
from seshmagic.hub.core.schema import bases, copies, versions
from seshmagic.hub.ingest.append_preparation import BaseGone, Progress
from seshmagic.hub.ingest.bases import Base, base_columns, usable_bases
from seshmagic.hub.ingest.preparation import Prepared
from seshmagic.hub.ingest.rules import Rulebook, begin_uploads, effort
from seshmagic.hub.ingest.sanitising import sanitise_again
from seshmagic.protocol.audit import attested_version
from seshmagic.protocol.envelope import (
    EnvelopeHeader,
)
from seshmagic.protocol.errors import Refusal, Tombstoned, Unavailable
from seshmagic.redaction import RULES_VERSION

_HELD = VERSIONS.where(
    versions.c.copy_key == any_(bindparam("copy_keys", type_=ARRAY(Uuid))),
    versions.c.content_hash == bindparam("content_hash"),
)


class Upload(NamedTuple):
    """A prepared envelope. `rules_generation` is that of the tenant's rules with which it was prepared.

    `is_current` says that its sender has just read it from its file, so that it is the latest.
    An append has the `base` that it follows, and the `progress` for the next. A piece is no version.
    """

    address: Address
    prepared: Prepared
    header: EnvelopeHeader
    rules_generation: int
    is_current: bool = False
    base: Base | None = None
    progress: Progress | None = None
    is_piece: bool = False

    @property
    def is_batch(self) -> bool:
        return self.address.source_instance_id is None

    @property
    def session_id(self) -> str:
        """Its own, even if it is a fork that came under its parent's."""
        return self.prepared.fork_id or self.address.session_id


class Received(NamedTuple):
    stored_hash: bytes
    duplicate: bool
    resume_offset: int = 0


class RulesChanged(Exception):
    def __init__(self, generation: int) -> None:
        self.generation = generation


async def receive(hub: Hub, caller: Caller, upload: Upload) -> Received:
    """Return only after the commit: the sender may drop its own copy on our word."""
    while True:
        try:
            [received] = await store_all(hub, caller, [upload])
        except RulesChanged as changed:
            rules = await hub.state(Rulebook).recent(caller.tenant_id, changed.generation)
            earlier = upload.prepared.sanitised
            size = effort(earlier.body.size_bytes + len(earlier.header), rules.all)
            sanitised = await hub.offload(size, sanitise_again, earlier, rules.all)
            upload = upload._replace(
                prepared=upload.prepared._replace(sanitised=sanitised),
                header=decode_header(sanitised.header),
                rules_generation=rules.generation,
            )
        else:
            if isinstance(received, Refusal):
                raise received
            return received


async def store_all(hub: Hub, caller: Caller, uploads: Sequence[Upload]) -> list[Received | Refusal]:
    """In one transaction. An upload is refused before it has written anything, so it fails alone."""
    tenant_id = caller.tenant_id
    results: list[Received | Refusal] = []
    names = [_names(tenant_id, upload) for upload in uploads]
    async with hub.db.transaction() as tx:
        # Deletion takes a session's lock too, so it cannot land between the check and the insert.
        generation, known, ids = await begin_uploads(tx, tenant_id, set().union(*names), len(uploads))
        if generation != uploads[0].rules_generation:
            raise RulesChanged(generation)
        inserts = Inserts(tx, in_bulk=len(uploads) > 1)
        for upload, named, version_id in zip(uploads, names, ids, strict=True):
            try:
                results.append(
                    await _store(hub, inserts, caller, upload, version_id, known.isdisjoint(named))
                )
            except Unavailable:
                raise
            except Refusal as refusal:
                results.append(refusal)
            known.update(named)
        await inserts.flush()
    hub.jobs_added.set()
    for upload, named, result in zip(uploads, names, results, strict=True):
        if isinstance(result, Tombstoned) and (source := upload.address.source_instance_id):
            await notify_uploader(hub.db, named[0], source, upload.address.harness)
    return results


def _names(tenant_id: int, upload: Upload) -> list[UUID]:
    """The key of its session, and for a fork also that of the parent under whose id it came."""
    return [
        session_key(tenant_id, name) for name in dict.fromkeys([upload.session_id, upload.address.session_id])
    ]


def _source_of(caller: Caller, upload: Upload) -> str | None:
    """A batch upload belongs to the source to which its token is bound, and otherwise to nobody."""
    bound = caller.sources or []
    return upload.address.source_instance_id or (bound[0] if len(bound) == 1 else None)


async def _store(
    hub: Hub, inserts: Inserts, caller: Caller, upload: Upload, version_id: int, is_new: bool
) -> Received:
    tx, tenant_id, harness = inserts.tx, caller.tenant_id, upload.address.harness
    source, named, content_hash = (
        _source_of(caller, upload),
        _names(tenant_id, upload),
        upload.prepared.content_hash,
    )
    held: list[Copy] = []
    if not is_new:
        await inserts.flush()
        # Only an erasure bars a piece.
        barred = b"" if upload.is_piece else content_hash
        for tombstone in await covering(tx, named, source, harness, barred, is_batch=upload.is_batch):
            raise refusal_for(tombstone)
        held = await copies_of(tx, named[0])
    # Batch uploads are the same when id and content are, whatever agent they name.
    own = {
        copy.key: copy
        for copy in held
        if (copy.source, copy.is_batch) == (source, upload.is_batch)
        and (copy.is_batch or copy.harness == harness)
    }
    key = copy_key(tenant_id, source, harness, upload.session_id, is_batch=upload.is_batch)
    new = Copy(key, tenant_id, named[0], source, upload.is_batch, harness, upload.session_id, [], None)
    copy, streams = own.get(key, new), await open_streams(hub, tx, tenant_id)
    if side_file_name(upload.header.source_format) is not None and copy.latest_version is None:
        raise Tombstoned("the hub holds no transcript that this side file belongs to")
    stored_hash = upload.prepared.sanitised.body.stored_hash
    if upload.is_piece:
        if upload.progress:
            await _add_base(
                inserts, streams, upload, copy, await _place(inserts, streams, upload, key, is_new), None
            )
        return Received(stored_hash, False, upload.progress.resume_offset if upload.progress else 0)
    same = own and await fetch(tx, Version, _HELD, {"copy_keys": list(own), "content_hash": content_hash})
    if same:
        is_changed = await _repeat(tx, caller, upload, own[same[0].copy_key], same[0])
        version_id, stream_id = same[0].id, same[0].stream_id
        if same[0].stored_hash != stored_hash:  # Other rules sanitised it, so these bytes are not its own.
            upload, stored_hash = upload._replace(progress=None), same[0].stored_hash
        if upload.progress:
            await tx.execute(delete(bases).where(bases.c.version_id == version_id))
    else:
        tags = merge_tags(copy.tags, upload.header)
        stream_id = await _place(inserts, streams, upload, key, is_new)
        content = streams.columns_of(key, content_hash, upload.prepared.sanitised, stream_id)
        await _add_version(
            inserts, caller, upload, copy, content | {"id": version_id}, tags, is_first=key not in own
        )
    await _add_base(inserts, streams, upload, copy, stream_id, version_id)
    if not same or is_changed:
        sources = {source, *(copy.source for copy in held)}
        await announce_change(inserts, tenant_id, named[0], sources, is_new=is_new)
    return Received(stored_hash, bool(same), upload.progress.resume_offset if upload.progress else 0)


async def _place(inserts: Inserts, streams: Streams, upload: Upload, key: UUID, is_new: bool) -> UUID:
    """Store its bytes, and give their stream."""
    body = upload.prepared.sanitised.body
    if upload.base is None:
        return await (
            streams.begin(inserts, key, body)
            if is_new
            else streams.place(key, body, upload.header.source_format)
        )
    # The base was read before the session was locked.
    for base in await usable_bases(inserts.tx, [upload.base[:2]], upload.rules_generation):
        if base.sealed == upload.base.sealed:
            return await streams.extend(key, base.stream_id, body)
    raise BaseGone


async def _add_base(
    inserts: Inserts, streams: Streams, upload: Upload, copy: Copy, stream_id: UUID, version_id: int | None
) -> None:
    if upload.progress:
        row = {
            "tenant_id": copy.tenant_id,
            "session_key": copy.session_key,
            "stream_id": stream_id,
            "version_id": version_id,
            "rules_generation": upload.rules_generation,
            "sanitiser_version": upload.base.sanitiser_version if upload.base else RULES_VERSION,
        }
        await inserts.add(
            bases, [row | base_columns(streams.key, copy.key, upload.prepared.content_hash, upload.progress)]
        )


async def _repeat(tx: Tx, caller: Caller, upload: Upload, copy: Copy, version: Version) -> bool:
    """A duplicate may bring tags, or show that its file is back at this version. Whether the copy changed."""
    own_tags = [*tags_of(decode_header(version.header)), *version.added_tags]
    added = [tag for tag in dict.fromkeys(tags_of(upload.header)) if tag not in own_tags]
    tags, returns = merge_tags(copy.tags, upload.header), upload.is_current and not version.is_latest
    if not (added or returns):
        return False
    columns = {
        "added_tags": version.added_tags + added,
        "current_at": datetime.now(UTC) if returns else version.current_at,
    }
    await tx.execute(update(versions).where(versions.c.id == version.id).values(columns))
    await refresh_copy(tx, copy, tags)
    for action, happened in ("tags_added", added), ("version_made_latest", returns):
        if happened:
            subject = upload.address._asdict()
            await audit.record(
                tx, copy.tenant_id, caller.actor, action, subject, session_key=copy.session_key
            )
    return True


async def _add_version(
    inserts: Inserts,
    caller: Caller,
    upload: Upload,
    copy: Copy,
    content: dict[str, Any],
    tags: list[str],
    *,
    is_first: bool,
) -> None:
    tx, tenant_id, header, prepared = inserts.tx, copy.tenant_id, upload.header, upload.prepared
    now = datetime.now(UTC)
    times = believable(header.started_at, now), believable(header.last_activity_at, now)
    sent_key = session_key(tenant_id, header.session_id) if prepared.fork_id else None
    version: dict[str, Any] = {
        "copy_key": copy.key,
        "content_hash": prepared.content_hash,
        "source_format": header.source_format,
        "raw_type": prepared.raw_type,
        "started_at": times[0],
        "last_activity_at": times[1],
        "current_at": now if upload.is_current else times[1],
        "uploaded_by": caller.actor,
        "sent_id": sent_key and header.session_id,
        "sent_key": sent_key,
    }
    version, version_id = version | content, content["id"]
    if base := upload.base:
        version["sanitiser_version"] = base.sanitiser_version
        if base.current_at and content["size_bytes"] > (base.size_bytes or 0):
            # It continues its base, whatever its dates say.
            version["current_at"] = max(version["current_at"], base.current_at)
    await inserts.add(versions, [version])
    if is_first:
        await inserts.add(copies, [asdict(copy) | facets(tenant_id, version_id, header, times, tags)])
    else:
        await inserts.flush()
        await refresh_copy(tx, copy, tags)
    await audit.record(
        inserts,
        tenant_id,
        caller.actor,
        "version_stored",
        upload.address._asdict(),
        attests=attested_version(prepared.content_hash, content["stored_hash"]),
        envelope=content["header"],
        session_key=sent_key or copy.session_key,
        version_id=version_id,
    )
