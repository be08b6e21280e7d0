from sqlalchemy import BigInteger, Column, DateTime, Integer, Table, Text, Uuid

from seshmagic.hub.db.database import metadata

NO_SOURCE = ""

sources = Table(
    "sources",
    metadata,
    Column("tenant_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("first_seen_at", DateTime(timezone=True)),
    Column("last_contact_at", DateTime(timezone=True)),
    Column("acknowledged_at", DateTime(timezone=True)),
    Column("retired_at", DateTime(timezone=True)),
)

refusals = Table(
    "refusals",
    metadata,
    Column("key", Uuid, primary_key=True),
    Column("tenant_id", Integer),
    Column("source", Text),
    Column("route", Text),
    Column("status", Integer),
    Column("error", Text),
    Column("message", Text),
    Column("subject", Text),
    Column("repeats", BigInteger),
    Column("first_at", DateTime(timezone=True)),
    Column("last_at", DateTime(timezone=True)),
)
