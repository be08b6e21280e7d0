"""`seshmagic redact`: rules for secrets that the built-in ones missed."""

import sys
import time
from contextlib import ExitStack, redirect_stdout
from getpass import getpass
from pathlib import Path

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import confirm, print_heading, print_json, print_listing, print_table, remark
from seshmagic.cli.text import count
from seshmagic.client.administration import Administration
from seshmagic.protocol.administration import MatchedCopy, NewRule, RuleInfo, RulePreview, ScrubReport
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.limits import MIB

group = options.Group(help="Scrub a secret that the built-in rules missed. Needs an admin token.")

_rule_id = click.argument("rule_id")

_SHOWN_MATCHES = 50
_BACKOFF = 1.1
_SLOW_POLL_SECONDS = 0.3
_LONGEST_POLL_SECONDS = 2


@group.command()
@click.option("--pattern", metavar="RE2", help="Default: a literal, asked for or read from stdin.")
@click.option("--name", help="What the secret is. This is stored readable.")
@click.option("--dry-run", is_flag=True, help="Only show the matches.")
@click.option("--wait/--no-wait", default=True, help="Wait until everything stored is scrubbed.")
@options.yes
@options.as_json
@hub_options
def add(pattern: str | None, name: str | None, dry_run: bool, wait: bool, yes: bool, as_json: bool) -> None:
    """Show where a secret is, scrub it from every version and later upload, and list who read it."""
    with connect(reading=False) as hub:
        rule = NewRule(_read_literal() if pattern is None else pattern, pattern is not None, name)
        if dry_run:
            preview = _search(hub.admin, rule)
            return print_json(preview) if as_json else _print_preview(preview)
        # A preview reads all the text once more, and the secret stays readable meanwhile.
        if not yes:
            with redirect_stdout(sys.stderr):
                _print_preview(_search(hub.admin, rule))
            _confirm_scrub(stdin_is_spent=pattern is None and not sys.stdin.isatty())
        rule_id = hub.admin.add_rule(rule).id
        remark(f"Added {rule_id}, which covers every upload from now on.")
        report, pause_seconds = hub.admin.scrub_report(rule_id), 0.05
        while wait and report.progress.pending > report.progress.failing:
            if pause_seconds < _SLOW_POLL_SECONDS <= pause_seconds * _BACKOFF:
                remark(f"Scrubbing. It goes on if you stop waiting: 'seshmagic redact show {rule_id}'.")
            time.sleep(pause_seconds := min(pause_seconds * _BACKOFF, _LONGEST_POLL_SECONDS))
            report = hub.admin.scrub_report(rule_id)
    return _print_report(report, as_json=as_json)


@group.command("list")
@options.as_json
@hub_options
def list_rules(as_json: bool) -> None:
    """List the tenant's rules. Their text is never shown."""
    with connect(reading=False) as hub:
        rules = hub.admin.rules()
    print_listing("rules", rules, len(rules), as_json, _print_rules)


@group.command()
@_rule_id
@options.as_json
@hub_options
def show(rule_id: str, as_json: bool) -> None:
    """Show what a rule has scrubbed, and who read those sessions."""
    with connect(reading=False) as hub:
        _print_report(hub.admin.scrub_report(rule_id), as_json=as_json)


@group.command()
@_rule_id
@hub_options
def remove(rule_id: str) -> None:
    """Stop applying a rule. Scrubbed text stays scrubbed, but a session that grows brings the secret back."""
    with connect(reading=False) as hub:
        hub.admin.remove_rule(rule_id)
    remark(f"Removed {rule_id}.")


def _read_literal() -> str:
    try:
        given = getpass("Secret: ") if sys.stdin.isatty() else sys.stdin.read(MIB)
        literal = given.removeprefix("\ufeff").strip()
        literal.encode()
    except UnicodeError:
        raise Problem("the secret is not UTF-8 text") from None
    if not literal:
        raise Problem("no secret given; type it, pipe it in, or pass --pattern")
    if "\0" in literal:
        raise Problem("the secret holds NUL bytes, as UTF-16 does: save it as UTF-8")
    if "\n" in literal:
        remark("These lines are one secret, which matches only as a whole. Add several secrets one by one.")
    return literal


def _confirm_scrub(*, stdin_is_spent: bool) -> None:
    with ExitStack() as stack:
        try:
            answers = stack.enter_context(Path("/dev/tty").open()) if stdin_is_spent else sys.stdin
        except OSError:
            raise Problem("there is no terminal to ask on; pass --yes to agree in advance") from None
        confirm("Replace every match, now and in later uploads? This cannot be undone.", answers)


def _search(admin: Administration, rule: NewRule) -> RulePreview:
    whole = RulePreview([], scanned=0, unreadable=0, total=0, next_cursor=None)
    for part in admin.preview_rule(rule):
        whole.items += part.items
        whole.scanned += part.scanned
        whole.unreadable += part.unreadable
        whole.total = part.total
        if part.next_cursor and sys.stderr.isatty():
            print(f"Searched {whole.scanned:,} of {whole.total:,} transcripts", end="\r", file=sys.stderr)
    return whole


def _print_preview(preview: RulePreview) -> None:
    versions = count(sum(match.versions for match in preview.items), "version")
    remark(f"Matches in {len(preview.items):,} of {count(preview.scanned, 'transcript')} ({versions}).")
    if preview.unreadable:
        remark(f"{count(preview.unreadable, 'transcript')} could not be read: run 'seshmagic check --deep'.")
    if preview.items:
        _print_matches(preview.items[:_SHOWN_MATCHES])
    if len(preview.items) > _SHOWN_MATCHES:
        remark(f"These are the first {_SHOWN_MATCHES}; --dry-run --json gives all.")


def _print_report(report: ScrubReport, *, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_heading(f"Scrubbed {count(len(report.scrubbed), 'transcript')}")
        if report.scrubbed:
            _print_matches(report.scrubbed)
            print_heading("Their text was read by" + ("" if report.readers else " no token"))
        if report.readers:
            print_table(
                ("token", "name", "harness", "session", "first", "last"),
                [
                    (r.token_id, r.actor_name, r.harness, r.session_id, r.first_at, r.last_at)
                    for r in report.readers
                ],
            )
    if report.scrubbed:
        remark("Rotate the secret: sources' own files and archives, and older backups, still hold it.")
    if report.progress.failing:
        failing = count(report.progress.failing, "session")
        raise Problem(f"{failing} could not be scrubbed yet; 'seshmagic check --deep' finds damaged ones")
    if report.progress.pending:
        remark(f"{count(report.progress.pending, 'session')} still to be checked.")


def _print_matches(matches: list[MatchedCopy]) -> None:
    columns = 7 if any(match.excerpt for match in matches) else 6
    rows = [
        (
            m.harness,
            m.session_id,
            m.source_instance_id,
            m.versions,
            m.text_matches,
            m.metadata_matches,
            m.excerpt,
        )
        for m in matches
    ]
    headers = "harness", "session", "source", "versions", "in text", "in metadata", "first match"
    print_table(headers[:columns], [row[:columns] for row in rows])


def _print_rules(rules: list[RuleInfo]) -> None:
    print_table(
        ("id", "name", "kind", "added", "by"),
        [(r.id, r.name, "pattern" if r.is_pattern else "literal", r.created_at, r.created_by) for r in rules],
    )
