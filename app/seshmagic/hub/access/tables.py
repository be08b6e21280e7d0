from sqlalchemy import BigInteger, Column, DateTime, Integer, LargeBinary, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.hub.db.database import metadata

tenants = Table(
    "tenants",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text),
    Column("wrapped_key", LargeBinary),
    Column("epoch", Integer),
    Column("tombstone_count", BigInteger),
    Column("retention_days", Integer),
    Column("rules_generation", BigInteger),
    Column("created_at", DateTime(timezone=True)),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant_id", Integer),
    Column("secret_hash", LargeBinary),
    Column("name", Text),
    Column("grants", JSONB),
    Column("created_at", DateTime(timezone=True)),
    Column("expires_at", DateTime(timezone=True)),
    Column("revoked_at", DateTime(timezone=True)),
)

removed_tenants = Table(
    "removed_tenants",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("removed_at", DateTime(timezone=True)),
)

sign_outs = Table(
    "sign_outs",
    metadata,
    Column("sign_in_id", LargeBinary, primary_key=True),
    Column("tenant_id", Integer),
    Column("keep_until", DateTime(timezone=True)),
)
