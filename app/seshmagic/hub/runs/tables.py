from sqlalchemy import ARRAY, BigInteger, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid

from seshmagic.hub.db.database import metadata

revisions = Table(
    "revisions",
    metadata,
    Column("key", Uuid, primary_key=True),
    Column("tenant_id", Integer),
    Column("source", Text),
    Column("run_key", Uuid),
    Column("producer_key", Uuid),
    Column("parent_key", Uuid),
    Column("sequence", BigInteger),
    Column("header", LargeBinary),
    Column("listed", BigInteger),
    Column("verified", BigInteger),
    Column("waiting_for", Text),
    Column("awaited_record", LargeBinary),
    Column("conflict", Text),
    Column("publisher", Text),
    Column("first_seen_at", DateTime(timezone=True)),
    Column("published_at", DateTime(timezone=True)),
)

manifests = Table(
    "manifests",
    metadata,
    Column("revision_key", Uuid, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("record_names", ARRAY(LargeBinary, dimensions=1)),
)

listed_records = Table(
    "listed_records",
    metadata,
    Column("revision_key", Uuid, primary_key=True),
    Column("record_name", LargeBinary, primary_key=True),
)

heads = Table(
    "heads",
    metadata,
    Column("run_key", Uuid, primary_key=True),
    Column("revision_key", Uuid),
    Column("sequence", BigInteger),
    Column("first_published_at", DateTime(timezone=True)),
)

runs = Table(
    "runs",
    metadata,
    Column("key", Uuid, primary_key=True),
    Column("tenant_id", Integer),
    Column("source_instance_id", Text),
    Column("execution_id", Text),
    Column("revision_id", Text),
    Column("revision_sequence", BigInteger),
    Column("first_published_at", DateTime(timezone=True)),
    Column("published_at", DateTime(timezone=True)),
    Column("coverage", Text),
    Column("workflow_id", Text),
    Column("started_at", DateTime(timezone=True)),
    Column("ended_at", DateTime(timezone=True)),
    Column("times_from", Text),
    Column("session_count", BigInteger),
    Column("failed_count", BigInteger),
    Column("absent_count", BigInteger),
    Column("gap_reasons", ARRAY(Text)),
)

run_sessions = Table(
    "run_sessions",
    metadata,
    Column("run_key", Uuid),
    Column("session_key", Uuid),
    Column("harness", Text),
)
