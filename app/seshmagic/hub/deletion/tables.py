from sqlalchemy import BigInteger, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid

from seshmagic.hub.db.database import metadata

tombstones = Table(
    "tombstones",
    metadata,
    Column("tenant_id", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("session_key", Uuid),
    Column("source", Text),
    Column("harness", Text),
    Column("session_id", Text),
    Column("content_hash", LargeBinary),
    Column("deleted_at", DateTime(timezone=True)),
)
