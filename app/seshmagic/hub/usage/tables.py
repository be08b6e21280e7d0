from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY

from seshmagic.harnesses.usage import ALL_OR_NOTHING, SUMMED
from seshmagic.hub.db.database import metadata
from seshmagic.hub.indexing.tables import requests

subtotalled = Table(
    "subtotalled",
    metadata,
    Column("reading_id", BigInteger, primary_key=True),
    Column("version_id", BigInteger),
    Column("has_usage", Boolean),
    Column("overlapping", ARRAY(BigInteger, dimensions=1)),
)

subtotals = Table(
    "subtotals",
    metadata,
    Column("reading_id", BigInteger),
    # When the quarter of an hour began. Null for requests that have no time.
    Column("quarter_ms", BigInteger),
    Column("model", Text),
    Column("accounting", Text),
    Column("request_count", Integer),
    Column("has_usage_error", Boolean),
    Column("ambiguous_model", Boolean),
    *(Column(name, requests.c[name].type) for name in (*SUMMED, *ALL_OR_NOTHING)),
    *(Column(f"{name}_count", Integer) for name in ALL_OR_NOTHING),
)
