"""`seshmagic audit`: findings, the log, and proof checking."""

from seshmagic.cli.options import new_app

app = new_app("Findings across installations, the log of changes and reads, and its proofs.")
