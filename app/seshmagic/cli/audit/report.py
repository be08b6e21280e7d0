"""`seshmagic audit report`: what needs attention across a tenant's installations."""

import csv
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Unpack, get_args

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.options import parse_duration
from seshmagic.cli.output import print_heading, print_json, print_outcome, print_table, print_text, remark
from seshmagic.cli.text import cell, one_line
from seshmagic.client.arguments import SourceArguments
from seshmagic.client.hub import HubClient
from seshmagic.client.report import ReportFilters
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.ids import normal_team
from seshmagic.protocol.report import (
    DEFAULT_KINDS,
    MEANINGS,
    SILENT_SECONDS,
    Acknowledgement,
    Finding,
    FleetReport,
    Severity,
    Tally,
    needs_attention,
)
from seshmagic.protocol.units import count, spreadsheet_text

_SEVERITIES = get_args(Severity)
_ROWS_OF_A_KIND = 10
_CAUSES_SHOWN = 12


@click.command()
@options.of_sources
@click.option(
    "--kind",
    multiple=True,
    metavar="KIND",
    help=f"Only these: {', '.join(MEANINGS)}. Repeat it, or use commas.",
)
@click.option("--cause", metavar="CODE", help="Only with this coverage, gap reason or other cause.")
@click.option(
    "--fail-on",
    multiple=True,
    metavar="WHAT",
    help="Exit 1 on a finding of this kind, or of at least: critical, warning, any. Takes a list too.",
)
@click.option(
    "--silent-after",
    type=parse_duration,
    metavar="DURATION",
    help="When a source counts as silent. Default: 3d.",
)
@click.option(
    "--abandoned-after",
    type=parse_duration,
    metavar="DURATION",
    help="When an idle open run counts as abandoned. Default: 1d.",
)
@click.option(
    "--burst-size", type=click.IntRange(min=1), metavar="N", help="Deletions that make a burst. Default: 10."
)
@click.option("--acknowledged", is_flag=True, help="Also list acknowledged findings. They fail no gate.")
@click.option("--limit", "-n", type=click.IntRange(min=0), metavar="N", help="Findings to list of each kind.")
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print one CSV row a finding.")
@hub_options
def report(
    kind: tuple[str, ...],
    cause: str | None,
    fail_on: tuple[str, ...],
    silent_after: timedelta | None,
    abandoned_after: timedelta | None,
    burst_size: int | None,
    acknowledged: bool,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    **chosen: Unpack[SourceArguments],
) -> None:
    """Show what needs attention on all sources.

    The table lists ten findings of each kind, JSON and CSV all of them. All are always counted.
    """
    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")
    kinds = _chosen("--kind", kind, list(MEANINGS))
    gates = _chosen("--fail-on", fail_on, [*_SEVERITIES, "any", *MEANINGS])
    if kinds and (unseen := [gate for gate in gates if gate in MEANINGS and gate not in kinds]):
        raise click.BadParameter(f"--kind leaves out {unseen[0]}", param_hint="--fail-on")
    if not kinds and (others := [gate for gate in gates if gate in MEANINGS and gate not in DEFAULT_KINDS]):
        kinds = [*DEFAULT_KINDS, *others]
    silent_seconds = SILENT_SECONDS if silent_after is None else int(silent_after.total_seconds())
    filters = ReportFilters(
        **chosen,
        kind=kinds or None,
        cause=cause,
        with_acknowledged=acknowledged or None,
        silent_seconds=silent_seconds,
        abandoned_seconds=_seconds(abandoned_after),
        burst_size=burst_size,
    )
    if limit is None and not (as_json or as_csv):
        limit = _ROWS_OF_A_KIND
    with connect() as hub:
        found = hub.report.summary(**filters)
        _require_known(hub, chosen, found)
        found.items = _listed(hub, found, filters, limit)
        found.next_cursor = None
    if as_json:
        print_json(found)
    elif as_csv:
        _print_csv(found.items)
    else:
        _print_report(found, silent_seconds)
    if (as_json or as_csv) and limit is not None and len(found.items) < found.total:
        remark(f"Listed {len(found.items):,} of {count(found.total, 'finding')}; drop --limit for all.")
    if not acknowledged and (hidden := sum(tally.acknowledged_count for tally in found.tallies)):
        remark(f"Left out {count(hidden, 'acknowledged finding')}; --acknowledged lists them.")
    gated = {
        tally.kind: tally.count - acknowledged * tally.acknowledged_count
        for tally in found.tallies
        if _fails(tally, gates)
    }
    if failing := [f"{kind} ({amount:,})" for kind, amount in gated.items() if amount]:
        remark(f"Failing on {', '.join(failing)}")
        raise SystemExit(1)


_finding_ids = click.argument(
    "ids", nargs=-1, required=True, metavar="ID...", help="As the report shows them."
)


@click.command()
@_finding_ids
@click.option("--note", required=True, metavar="TEXT", help="Why. It stays in the audit log.")
@options.as_json
@hub_options
def acknowledge(ids: tuple[str, ...], note: str, as_json: bool) -> None:
    """Leave findings out of the report and of --fail-on until they change."""
    with connect(reading=False) as hub:
        noted = [hub.report.acknowledge(each, note) for each in ids]
    print_outcome(
        {"items": noted, "next_cursor": None}, as_json, f"Acknowledged {count(len(noted), 'finding')}."
    )


@click.command()
@_finding_ids
@options.as_json
@hub_options
def reopen(ids: tuple[str, ...], as_json: bool) -> None:
    """Put acknowledged findings back in the report."""
    with connect(reading=False) as hub:
        for each in ids:
            hub.report.reopen(each)
    print_outcome({"reopened": ids}, as_json, f"Reopened {count(len(ids), 'finding')}.")


def _chosen(flag: str, given: tuple[str, ...], known: list[str]) -> list[str]:
    """A mistyped name is refused: a gate that knew no such finding would always pass."""
    names = [name.strip().replace("-", "_") for value in given for name in value.split(",")]
    for name in names:
        if name not in known:
            raise click.BadParameter(f"{name!r} is none of {', '.join(known)}", param_hint=flag)
    return names


def _require_known(hub: HubClient, chosen: SourceArguments, found: FleetReport) -> None:
    """A mistyped source, team or owner has no findings either, and would pass every gate."""
    names = set(chosen["source_instance_id"] or ()) - {each.source_instance_id for each in found.items}
    teams = set(map(normal_team, chosen["team"] or ()))
    # Someone who has handed their machines on can still have findings.
    owners = set(() if found.total else chosen["owner"] or ())
    sources = hub.sources() if names or teams or owners else []
    unknown = {
        "is named": names - {each.source_instance_id for each in sources},
        "is in team": teams - {each.team for each in sources},
        "belongs to": owners - {each.owner for each in sources},
    }
    for relation, given in unknown.items():
        if given:
            raise Problem(f"no source {relation} {min(given)}; 'seshmagic sources list' shows them")


def _seconds(duration: timedelta | None) -> int | None:
    return None if duration is None else int(duration.total_seconds())


def _fails(tally: Tally, gates: list[str]) -> bool:
    return not {"any", tally.kind, *_SEVERITIES[_SEVERITIES.index(tally.severity) :]}.isdisjoint(gates)


def _listed(hub: HubClient, found: FleetReport, filters: ReportFilters, limit: int | None) -> list[Finding]:
    """Up to `limit` findings of each kind. The first page is used wherever it suffices."""
    listed: list[Finding] = []
    for tally in found.tallies:
        wanted = tally.count if limit is None else min(limit, tally.count)
        held = [finding for finding in found.items if finding.kind == tally.kind][:wanted]
        of_kind: ReportFilters = {**filters, "kind": [tally.kind]}
        listed += held if len(held) == wanted else hub.report.findings(limit=limit, **of_kind)
    return listed


def _print_report(found: FleetReport, silent_seconds: int) -> None:
    bounds = {"since": found.since, "until": found.until}
    period = "".join(f" {word} {cell(moment)}" for word, moment in bounds.items() if moment)
    print_text(one_line(f"{count(found.total, 'finding')} in tenant {found.tenant}{period}"))
    for tally in found.tallies:
        if tally.count:
            _print_kind(tally, [finding for finding in found.items if finding.kind == tally.kind])
    if shown := [
        each for each in found.witnesses if needs_attention(each, found.generated_at, silent_seconds)
    ]:
        print_heading("Witnesses of the log that need attention")
        rows = [(each.name, each.checked_at, each.size, each.fault or "silent") for each in shown]
        print_table(["witness", "checked", "log size", "verdict"], rows)
    elif not found.witnesses:
        print_heading("Witnesses of the log")
        print_text(
            "None: nobody would notice a rewritten log. Run `seshmagic audit verify --watch` elsewhere."
        )


def _print_kind(tally: Tally, findings: list[Finding]) -> None:
    print_heading(f"{tally.severity.upper()}  {tally.title}: {tally.count:,}  [{tally.kind}]")
    if causes := [f"{cause} {amount:,}" for cause, amount in tally.causes.items()]:
        rest = f", and {len(causes) - _CAUSES_SHOWN:,} more" if len(causes) > _CAUSES_SHOWN else ""
        print_text(one_line(f"By cause: {', '.join(causes[:_CAUSES_SHOWN])}{rest}"))
    if findings:
        rows = [
            (each.id, each.at, each.source_instance_id, _subject(each), _detail(each)) for each in findings
        ]
        print_table(["id", "when", "source", "run or session", "finding"], rows)
    if len(findings) < tally.count:
        print_text(f"... {tally.count - len(findings):,} more: raise --limit, or use --csv")
    print_text(f"-> {tally.advice}")


def _detail(finding: Finding) -> str:
    noted = finding.acknowledgement
    return f"{finding.detail} (acknowledged: {noted.note})" if noted else finding.detail


def _subject(finding: Finding) -> str | None:
    if finding.execution_id is not None:
        return f"run {finding.execution_id}"
    return finding.session_id and f"{finding.harness or 'session'} {finding.session_id}"


def _print_csv(findings: Iterable[Finding]) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    writer.writerow(Finding.__struct_fields__)
    for finding in findings:
        writer.writerow(_csv_cell(getattr(finding, name)) for name in Finding.__struct_fields__)


def _csv_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case Acknowledgement():
            return _csv_cell(value.note)
        case dict():
            return _csv_cell([f"{name}={amount}" for name, amount in value.items()])
        case list():
            return _csv_cell(" ".join(value))
    return spreadsheet_text(str(value))
