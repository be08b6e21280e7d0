from sqlalchemy import BigInteger, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid

from seshmagic.hub.db.database import metadata

redaction_rules = Table(
    "redaction_rules",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant_id", Integer),
    Column("name", Text),
    Column("sealed", LargeBinary),
    Column("created_by", Text),
    Column("created_at", DateTime(timezone=True)),
)

scrubbed_copies = Table(
    "scrubbed_copies",
    metadata,
    Column("rule_id", Text, primary_key=True),
    Column("copy_key", Uuid, primary_key=True),
    Column("session_key", Uuid),
    Column("source", Text),
    Column("harness", Text),
    Column("session_id", Text),
    Column("versions", Integer),
    Column("text_matches", BigInteger),
    Column("metadata_matches", BigInteger),
)
