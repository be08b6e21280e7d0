from sqlalchemy import BigInteger, Boolean, Column, DateTime, Double, Integer, LargeBinary, Table, Text, Uuid
from sqlalchemy.dialects.postgresql import ARRAY

from seshmagic.hub.db.database import metadata

readings = Table(
    "readings",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("version_id", BigInteger),
    Column("is_latest", Boolean),
    Column("index_version", Integer),
    Column("tenant_id", Integer),
    Column("copy_key", Uuid),
    # The session's own, which for a fork sent under its parent's id are not its copy's.
    Column("session_key", Uuid),
    Column("session_id", Text),
    # Readings of one lineage agree on every block that both versions contain.
    Column("lineage", LargeBinary),
    Column("started_at", DateTime(timezone=True)),
    Column("last_activity_at", DateTime(timezone=True)),
    Column("models", ARRAY(Text, dimensions=1)),
    Column("request_count", Integer),
    Column("sealed_overview", LargeBinary),
)

blocks = Table(
    "blocks",
    metadata,
    Column("reading_id", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("start", BigInteger),
    Column("stop", BigInteger),
    # The offset of the earliest call, in an earlier block, that this block completes.
    Column("first_answer", BigInteger),
    Column("before", ARRAY(Integer, dimensions=1, zero_indexes=True)),
    Column("through", ARRAY(Integer, dimensions=1, zero_indexes=True)),
    # The reader's state at `start`; for a format that is rewritten in place, the rows themselves.
    Column("sealed", LargeBinary),
    Column("sealed_error", LargeBinary),
)

requests = Table(
    "requests",
    metadata,
    Column("reading_id", BigInteger, primary_key=True),
    # Counts the reading's requests from 1. The pieces of one request share it.
    Column("number", Integer, primary_key=True),
    Column("block", Integer, primary_key=True),
    # The same across versions, forks and machines, and never across tenants or harnesses.
    Column("key", LargeBinary),
    Column("model", Text),
    Column("first_ts_ms", BigInteger),
    Column("last_ts_ms", BigInteger),
    Column("usage_error", Text),
    Column("ambiguous_model", Boolean),
    # The fields of `Usage`; all null where none was recorded.
    Column("accounting", Text),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("reasoning_tokens", BigInteger),
    Column("cache_read_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Column("cache_write_5m_tokens", BigInteger),
    Column("cache_write_1h_tokens", BigInteger),
    Column("provider_total_tokens", BigInteger),
    Column("reported_cost_usd", Double),
)

links = Table(
    "links",
    metadata,
    Column("reading_id", BigInteger, primary_key=True),
    Column("block", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("parent_key", Uuid),
    Column("child_key", Uuid),
    Column("sealed", LargeBinary),
)

postings = Table(
    "postings",
    metadata,
    Column("reading_id", BigInteger, primary_key=True),
    Column("block", Integer, primary_key=True),
    Column("keys", ARRAY(Integer, dimensions=1)),
)
