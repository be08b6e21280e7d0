from sqlalchemy import BigInteger, Boolean, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from seshmagic.hub.db.database import metadata

copies = Table(
    "copies",
    metadata,
    Column("key", Uuid, primary_key=True),
    Column("tenant_id", Integer),
    Column("session_key", Uuid),
    Column("source", Text),
    Column("harness", Text),
    Column("session_id", Text),
    Column("tags", ARRAY(Text, dimensions=1)),
    Column("labels", ARRAY(BigInteger, dimensions=1)),
    Column("latest_version", BigInteger),
    Column("started_at", DateTime(timezone=True)),
    Column("last_activity_at", DateTime(timezone=True)),
    Column("host", Text),
    Column("repo", Text),
    Column("workflow_id", Text),
)

streams = Table(
    "streams",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("copy_key", Uuid),
    Column("length", BigInteger),
    Column("extended_at", DateTime(timezone=True)),
)

chunks = Table(
    "chunks",
    metadata,
    Column("stream_id", Uuid, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("stop", BigInteger),
    Column("mark", LargeBinary),
    Column("sealed", LargeBinary),
    Column("object", Uuid),
)

versions = Table(
    "versions",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("copy_key", Uuid),
    Column("content_hash", LargeBinary),
    Column("stored_hash", LargeBinary),
    Column("header", LargeBinary),
    Column("source_format", Text),
    Column("raw_type", Text),
    Column("stream_id", Uuid),
    Column("length", BigInteger),
    Column("sealed_tail", LargeBinary),
    Column("size_bytes", BigInteger),
    Column("started_at", DateTime(timezone=True)),
    Column("last_activity_at", DateTime(timezone=True)),
    Column("received_at", DateTime(timezone=True)),
    Column("uploaded_by", Text),
    Column("sanitiser_version", Integer),
    Column("redactions", JSONB),
    Column("deleted", Boolean),
    Column("fork_id", Text),
    Column("fork_key", Uuid),
)
