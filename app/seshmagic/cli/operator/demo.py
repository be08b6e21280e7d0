"""`seshmagic demo`."""

from typing import Annotated

import typer

from seshmagic.cli.options import new_app

app = new_app()


@app.command()
def demo(port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0) -> None:
    """Run a throwaway hub with made-up runs, and print a link to its dashboard."""
    from seshmagic.servers.demo.serving import serve_demo

    serve_demo(port)
