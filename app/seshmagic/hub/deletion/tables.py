from sqlalchemy import BigInteger, Boolean, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid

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
    Column("expired", Boolean),
)

erasures = Table(
    "erasures",
    metadata,
    Column("tenant_id", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("requested_by", Text),
    Column("sealed_copies", LargeBinary),
    Column("erased_at", DateTime(timezone=True)),
)

holders = Table(
    "holders",
    metadata,
    Column("tenant_id", Integer, primary_key=True),
    Column("erasure", BigInteger, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("notice", BigInteger),
    Column("confirmed_at", DateTime(timezone=True)),
)

IS_ERASURE = tombstones.c.source.is_(None) & tombstones.c.content_hash.is_(None)
"""The one tombstone that erases a whole session, on every source."""
OF_ERASURE = (holders.c.tenant_id == tombstones.c.tenant_id) & (holders.c.erasure == tombstones.c.number)
TOMBSTONE_OF_ERASURE = (erasures.c.tenant_id == tombstones.c.tenant_id) & (
    erasures.c.number == tombstones.c.number
)
