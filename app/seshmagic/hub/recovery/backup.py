"""Writes every table and every body, as of one moment, while the hub runs."""

from pathlib import Path

from sqlalchemy import func, select, text

from seshmagic.hub.access.keys import Key
from seshmagic.hub.bucket.cleaning import hold_off_removals
from seshmagic.hub.bucket.objects import required_bucket
from seshmagic.hub.context import Hub
from seshmagic.hub.db.connections import NO_TIME_LIMITS
from seshmagic.hub.db.database import Tx, driver_of
from seshmagic.hub.recovery import archive, catalogue
from seshmagic.hub.recovery.archive import Manifest, Writer
from seshmagic.hub.transcripts.tables import chunks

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
    tables = await catalogue.tables(connection)
    for table, columns in tables.items():
        with writer.file(archive.table_file(table)) as file:
            await connection.copy_from_table(table, columns=columns, output=file, format="binary")
    copied, missing = await _write_objects(tx, writer)
    return Manifest(
        format=archive.FORMAT,
        hub_id=hub.id,
        taken_at=taken_at,
        schema=schema,
        key_check=Key(hub.settings.master_key).seal(b"", archive.KEY_CHECK),
        tables=tables,
        sequences={name: value for name, value in (await catalogue.sequences(connection)).items() if value},
        files=writer.files,
        objects=copied,
        missing_objects=missing,
        size_bytes=writer.size_bytes,
    )


async def _write_objects(tx: Tx, writer: Writer) -> tuple[int, int]:
    """How many were copied, and how many the bucket lacks: one lost object must not end all backups."""
    copied = missing = 0
    with writer.file(archive.OBJECTS) as file:
        named = await tx.stream_scalars(select(chunks.c.object).where(chunks.c.object.is_not(None)))
        async for names in named.partitions(_OBJECTS_AT_ONCE):
            found = await required_bucket(tx).find(names)
            for name, data in found.items():
                archive.write_object(file, name, data)
            copied, missing = copied + len(found), missing + len(names) - len(found)
    return copied, missing
