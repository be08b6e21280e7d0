"""Erasures and their confirmations, retention, redaction rules, retired sources and removed tenants."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_sql_beside(__file__)
