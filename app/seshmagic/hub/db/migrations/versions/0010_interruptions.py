"""Counts how often a job was cut off."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    run_sql_beside(__file__)
