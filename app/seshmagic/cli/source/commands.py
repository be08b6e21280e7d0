"""`seshmagic source`."""

from seshmagic.cli.options import new_app
from seshmagic.cli.source.serve import serve
from seshmagic.cli.source.status import status

app = new_app("This machine as a source: its status and its local API.")
app.command()(status)
app.command()(serve)
