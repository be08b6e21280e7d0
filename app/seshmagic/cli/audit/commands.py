"""`seshmagic audit`: findings, the log, and proof checking."""

from seshmagic.cli.audit.log import export, key, log
from seshmagic.cli.audit.report import report
from seshmagic.cli.audit.verify import new_epoch, verify
from seshmagic.cli.options import new_app

app = new_app("Findings across installations, the log of changes and reads, and its proofs.")

for command in (report, log, verify, export, key, new_epoch):
    app.command()(command)
