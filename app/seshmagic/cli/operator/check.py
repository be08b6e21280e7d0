"""`seshmagic check`."""

from typing import Annotated

import typer

from seshmagic.cli.operator.database import operate
from seshmagic.cli.options import Json, new_app
from seshmagic.cli.output import print_json, print_text, remark
from seshmagic.cli.text import count, one_line
from seshmagic.protocol.errors import Problem

app = new_app()


@app.command()
def check(
    deep: Annotated[bool, typer.Option("--deep", help="Also decrypt and hash every transcript.")] = False,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    as_json: Json = False,
) -> None:
    """Verify what the hub stores against itself and its audit log. Changes nothing; exits 1 on a finding."""
    from seshmagic.hub.check import service

    report = operate(lambda hub: service.check(hub, tenant, deep=deep))
    total = sum(report.counts.values())
    if as_json:
        print_json(report)
    else:
        for finding in report.findings:
            print_text(one_line(f"{finding.tenant}: {finding.kind}: {finding.subject}: {finding.detail}"))
        checked = ", ".join(f"{noun} {amount:,}" for noun, amount in report.checked.items())
        print_text(f"{'Nothing wrong. ' if report.ok else ''}Checked: {checked}.")
        if not deep:
            remark("Transcript bodies were not read; --deep does that.")
    if not report.ok:
        unlisted = total - len(report.findings)
        raise Problem(
            f"the check failed: {count(total, 'finding')}" + f", {unlisted:,} not listed" * bool(unlisted)
        )
