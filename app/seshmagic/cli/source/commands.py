"""`seshmagic source`."""

from seshmagic.cli import options
from seshmagic.cli.source.serve import serve
from seshmagic.cli.source.status import status

group = options.Group(help="This machine as a source: its status and its local API.")
group.add_command(status)
group.add_command(serve)
