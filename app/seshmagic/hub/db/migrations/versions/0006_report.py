"""What the fleet report needs ready: absent bodies, and the verdicts on pairs of versions."""

from seshmagic.hub.db.migrations.scripts import run_sql_beside

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_sql_beside(__file__)
