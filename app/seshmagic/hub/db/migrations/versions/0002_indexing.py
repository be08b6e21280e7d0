"""What is derived from transcripts: readings, their blocks, requests, links and words."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_sql_beside(__file__)
