"""Backs a running hub up as of one moment, and loads a backup into an empty database in one transaction."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from uuid import UUID

import asyncpg
from sqlalchemy import delete, func, select, text

from seshmagic.hub.admin.objects import hold_off_removals
from seshmagic.hub.admin.recovery import archive
from seshmagic.hub.admin.recovery.archive import Manifest, Writer
from seshmagic.hub.admin.recovery.service import last_recovery, recover_at_start
from seshmagic.hub.catalog.streams import required_bucket
from seshmagic.hub.core import environment, master_key
from seshmagic.hub.core.bucket import open_bucket
from seshmagic.hub.core.connections import NO_TIME_LIMITS
from seshmagic.hub.core.context import Hub, open_hub
from seshmagic.hub.core.database import Tx, driver_of
from seshmagic.hub.core.encryption import Key, Keyring
from seshmagic.hub.core.jobs import Kind
from seshmagic.hub.core.ledger import mark_as_restored
from seshmagic.hub.core.ledger_entries import Recovery
from seshmagic.hub.core.migrate import migrating, upgrade
from seshmagic.hub.core.presence import Presence
from seshmagic.hub.core.schema import chunks, jobs
from seshmagic.hub.core.settings import HubSettings
from seshmagic.protocol.errors import Corrupt, Problem

_OBJECTS_AT_ONCE = 64


async def back_up(hub: Hub, directory: Path) -> Manifest:
    writer = Writer(directory)
    try:
        async with hub.db.transaction() as guard:
            await guard.execute(NO_TIME_LIMITS)
            # Before the snapshot, so that every object that it names stays until it is copied.
            await hold_off_removals(guard)
            async with hub.db.snapshot() as tx:
                manifest = await _write(hub, tx, writer)
        writer.finish(manifest)
    except BaseException:
        writer.abandon()
        raise
    return manifest


async def _write(hub: Hub, tx: Tx, writer: Writer) -> Manifest:
    await tx.execute(NO_TIME_LIMITS)
    taken_at = (await tx.execute(select(func.now()))).scalar_one()
    schema = (await tx.execute(text("SELECT version_num FROM alembic_version"))).scalar_one()
    connection = await driver_of(tx)
    tables = await archive.table_columns(connection)
    for table, columns in tables.items():
        with writer.file(archive.table_file(table)) as file:
            await connection.copy_from_table(table, columns=columns, output=file, format="binary")
    copied, missing = await _write_objects(hub, tx, writer)
    return Manifest(
        format=archive.FORMAT,
        hub_id=hub.id,
        taken_at=taken_at,
        schema=schema,
        key_check=Key(hub.settings.master_key).seal(b"", archive.KEY_CHECK),
        tables=tables,
        sequences={
            name: value for name, value in (await archive.sequence_values(connection)).items() if value
        },
        files=writer.files,
        objects=copied,
        missing_objects=missing,
        size_bytes=writer.size_bytes,
    )


async def _write_objects(hub: Hub, tx: Tx, writer: Writer) -> tuple[int, int]:
    """How many were copied, and how many the bucket lacks: one lost object must not end all backups."""
    copied = missing = 0
    with writer.file(archive.OBJECTS) as file:
        named = await tx.stream_scalars(select(chunks.c.object).where(chunks.c.object.is_not(None)))
        async for names in named.partitions(_OBJECTS_AT_ONCE):
            found = await required_bucket(hub.bucket).find(names)
            for name, data in found.items():
                archive.write_object(file, name, data)
            copied, missing = copied + len(found), missing + len(names) - len(found)
    return copied, missing


_INLINE = "UPDATE chunks SET sealed = $2, object = NULL WHERE object = $1"


class _Occupied(Exception):
    """The database has a hub's tables already."""


def restore(directory: Path, key_file: Path | None) -> Recovery | None:
    """Into the database and the bucket that the environment names.

    A hub that has a master key keeps it, whichever the backup needs. One that has none adopts the backup's.
    """
    manifest, options, data = verified(directory), environment.storage_options(), environment.data_directory()
    own_key = master_key.find_master_key(data)
    offered = (
        [master_key.read_master_key(key_file)] if key_file else [own_key, options["previous_master_key"]]
    )
    key = _key_of(manifest, offered)
    with environment.reach_database(create=True) as (url, cluster):
        settings = replace(HubSettings(url, own_key or key, **options), previous_master_key=key)
        try:
            asyncio.run(load(settings, directory, manifest))
        except _Occupied:
            remedy = f"stop it and move {data / 'postgres'} aside" if cluster else "name an empty database"
            raise Problem(f"a restore never overwrites a hub, and there is one here: {remedy}") from None
        environment.announce_new_hub()
        if own_key is None:
            master_key.adopt_master_key(environment.make_data_directory(), key)
        return asyncio.run(_finish(settings))


def verified(directory: Path) -> Manifest:
    manifest = archive.read_manifest(directory)
    archive.verify_files(directory, manifest)
    return manifest


def _key_of(manifest: Manifest, offered: Sequence[bytes | None]) -> bytes:
    for key in filter(None, offered):
        with suppress(Corrupt):
            Key(key).open(manifest.key_check, archive.KEY_CHECK)
            return key
    raise Problem(
        f"this backup needs the master key that the hub had on {manifest.taken_at:%Y-%m-%d}"
        f"{', which is another' if any(offered) else ''}: pass its file with --key-file"
    )


async def _finish(settings: HubSettings) -> Recovery | None:
    async with open_hub(settings) as hub:
        await recover_at_start(hub)
        async with hub.db.transaction() as tx:
            await hub.keyring.rewrap(tx)  # For the tenants that the ledger brought back.
        return await last_recovery(hub)


async def load(settings: HubSettings, directory: Path, manifest: Manifest) -> None:
    """Leaves the database marked as restored, so that no node serves it before `recover` has run."""
    async with migrating(settings.database_url) as tx:
        if await tx.scalar(text("SELECT to_regclass('hub_identity') IS NOT NULL")):
            raise _Occupied
        await tx.execute(NO_TIME_LIMITS)
        with suppress(OSError):  # The recovery says so if the ledger's directory cannot be used.
            await Presence(settings, manifest.hub_id).refuse_if_copy(tx)
        await upgrade(tx, manifest.schema)
        try:
            await _load_tables(await driver_of(tx), directory, manifest)
            await upgrade(tx)
            await _load_objects(tx, settings, directory, manifest)
        except asyncpg.PostgresError as error:
            # The detail would quote a row.
            raise Problem(f"the database refused the backup ({error.args[0]}); nothing was changed") from None
        await Keyring(settings.master_key, settings.previous_master_key).rewrap(tx)
        await mark_as_restored(tx, manifest.taken_at)


async def _load_tables(connection: archive.Connection, directory: Path, manifest: Manifest) -> None:
    # A backup by 0.1.0 also has the tables of any program that shared the hub's schema.
    tables = [table for table in await archive.table_columns(connection) if table in manifest.tables]
    before, after = await archive.around_loading(connection, tables)
    await connection.execute(";".join(before))
    for table in tables:
        with archive.open_file(directory, archive.table_file(table)) as file:
            await connection.copy_to_table(
                table, columns=manifest.tables[table], source=file, format="binary"
            )
    await connection.execute(";".join(after))
    for name in (await archive.sequence_values(connection)).keys() & manifest.sequences.keys():
        await connection.execute("SELECT setval(quote_ident($1), $2)", name, manifest.sequences[name])


async def _load_objects(tx: Tx, settings: HubSettings, directory: Path, manifest: Manifest) -> None:
    """To the bucket; or, for a hub that has none, into the rows that name them."""
    if settings.blob_url:
        bucket = open_bucket(settings.blob_url, manifest.hub_id.hex)
        await bucket.probe()
        for objects in _objects(directory):
            await bucket.put(objects)
        return
    for objects in _objects(directory):
        await (await driver_of(tx)).executemany(_INLINE, objects.items())
    await tx.execute(delete(jobs).where(jobs.c.kind == Kind.REMOVE_OBJECT))


def _objects(directory: Path) -> Iterator[dict[UUID, bytes]]:
    with archive.open_file(directory, archive.OBJECTS) as file:
        objects = archive.read_objects(file)
        while group := dict(islice(objects, _OBJECTS_AT_ONCE)):
            yield group
