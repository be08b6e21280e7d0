from pathlib import Path

from alembic import op


def run_sql_beside(migration_file: str) -> None:
    """Run the `.sql` file that has the migration's name."""
    script = Path(migration_file).with_suffix(".sql").read_text(encoding="utf-8")
    # Only the driver's own `execute` takes several statements at once.
    op.get_bind().connection.run_async(lambda driver: driver.execute(script))
