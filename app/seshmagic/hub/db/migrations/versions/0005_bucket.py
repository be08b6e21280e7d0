"""Chunks whose bytes are objects in a bucket."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_sql_beside(__file__)
