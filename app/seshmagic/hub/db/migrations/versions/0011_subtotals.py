"""Keeps subtotals of each session's requests."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    run_sql_beside(__file__)
