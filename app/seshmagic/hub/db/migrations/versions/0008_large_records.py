"""Finds the runs whose records are too large to read a page at a time."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    run_sql_beside(__file__)
