"""The audit log's Merkle tree, its checkpoints and its witnesses."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_sql_beside(__file__)
