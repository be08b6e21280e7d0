"""`seshmagic demo`."""

import click


@click.command()
@click.option(
    "--port", type=click.IntRange(min=0, max=65535), default=0, help="0 takes any free port.", metavar="N"
)
def demo(port: int) -> None:
    """Run a throwaway hub with made-up runs, and print a link to its dashboard."""
    from seshmagic.servers.demo.serving import serve_demo

    serve_demo(port)
