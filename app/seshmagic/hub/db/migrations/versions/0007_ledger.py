"""The ledger of what a restore must not undo."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_sql_beside(__file__)
