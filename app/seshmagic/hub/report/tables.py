from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text, Uuid

from seshmagic.hub.db.database import metadata

comparisons = Table(
    "comparisons",
    metadata,
    Column("older_id", BigInteger, primary_key=True),
    Column("newer_id", BigInteger, primary_key=True),
    Column("tenant_id", Integer),
    Column("session_key", Uuid),
    Column("across_sources", Boolean),
    Column("verdict", Text),
    Column("line", BigInteger),
)
