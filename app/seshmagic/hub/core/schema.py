"""The tables, for the query builder. The SQL files in `migrations/` are the schema, and are read here.

For that they put each column of a `CREATE TABLE` on a line of its own, and each `ADD COLUMN`, `DROP COLUMN`
or `RENAME COLUMN` in an `ALTER TABLE`.
"""

import re
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

MIGRATIONS = {path.name[:4]: path for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))}
"""By number, in order."""

NO_SOURCE = ""
"""The name in `sources` that gathers requests which belong to no source."""

_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "bigint": sa.BigInteger(),
    "boolean": sa.Boolean(),
    "bytea": sa.LargeBinary(),
    "double": sa.Double(),
    "integer": sa.Integer(),
    "jsonb": JSONB(),
    "numeric": sa.Numeric(),
    "text": sa.Text(),
    "timestamptz": sa.DateTime(timezone=True),
    "uuid": sa.Uuid(),
}
_TABLE_STATEMENT = re.compile(r"^(CREATE|ALTER|DROP) TABLE (\w+)(.*?);$", re.MULTILINE | re.DOTALL)
_COLUMN = re.compile(r"(?:^    |ADD COLUMN )([a-z]\w*) ([a-z]+)(\[\])?", re.MULTILINE)


def _read_tables() -> dict[str, sa.Table]:
    tables: dict[str, dict[str, sa.types.TypeEngine[Any]]] = {}
    script = "".join(path.read_text(encoding="utf-8") for path in MIGRATIONS.values())
    for verb, table, statement in _TABLE_STATEMENT.findall(script):
        if verb == "DROP":
            del tables[table]
            continue
        columns = tables.setdefault(table, {})
        for name in re.findall(r"DROP COLUMN (\w+)", statement):
            del columns[name]
        for name, new_name in re.findall(r"RENAME COLUMN (\w+) TO (\w+)", statement):
            columns[new_name] = columns.pop(name)
        for name, kind, is_array in _COLUMN.findall(statement):
            columns[name] = ARRAY(_TYPES[kind], dimensions=1, zero_indexes=True) if is_array else _TYPES[kind]
    metadata = sa.MetaData()
    return {
        table: sa.Table(table, metadata, *(sa.Column(name, kind) for name, kind in columns.items()))
        for table, columns in tables.items()
    }


_tables = _read_tables()

acknowledgements = _tables["acknowledgements"]
alert_conditions = _tables["alert_conditions"]
alerts = _tables["alerts"]
audit_entries = _tables["audit_entries"]
audit_logs = _tables["audit_logs"]
audit_witnesses = _tables["audit_witnesses"]
bases = _tables["bases"]
blocks = _tables["blocks"]
bulk_erasures = _tables["bulk_erasures"]
call_totals = _tables["call_totals"]
budgets = _tables["budgets"]
charges = _tables["charges"]
chunks = _tables["chunks"]
comparisons = _tables["comparisons"]
copies = _tables["copies"]
covered_versions = _tables["covered_versions"]
counted_calls = _tables["counted_calls"]
erasures = _tables["erasures"]
exported_parts = _tables["exported_parts"]
exported_rows = _tables["exported_rows"]
exports = _tables["exports"]
former_versions = _tables["former_versions"]
facts = _tables["facts"]
copy_totals = _tables["copy_totals"]
deliveries = _tables["deliveries"]
expired_readings = _tables["expired_readings"]
heads = _tables["heads"]
holders = _tables["holders"]
jobs = _tables["jobs"]
ledger = _tables["ledger"]
ledger_state = _tables["ledger_state"]
links = _tables["links"]
listed_records = _tables["listed_records"]
manifests = _tables["manifests"]
people = _tables["people"]
postings = _tables["postings"]
prices = _tables["prices"]
providers = _tables["providers"]
readings = _tables["readings"]
redaction_rules = _tables["redaction_rules"]
refusals = _tables["refusals"]
removed_tenants = _tables["removed_tenants"]
requests = _tables["requests"]
restorations = _tables["restorations"]
revisions = _tables["revisions"]
risk_rules = _tables["risk_rules"]
run_sessions = _tables["run_sessions"]
runs = _tables["runs"]
scrubbed_copies = _tables["scrubbed_copies"]
shares = _tables["shares"]
sign_outs = _tables["sign_outs"]
sources = _tables["sources"]
streams = _tables["streams"]
tenants = _tables["tenants"]
tokens = _tables["tokens"]
tombstones = _tables["tombstones"]
versions = _tables["versions"]
