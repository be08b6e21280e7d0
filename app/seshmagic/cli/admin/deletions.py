"""`seshmagic deletions`."""

import sys
from contextlib import redirect_stdout

import click

from seshmagic.cli import options, text
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import confirm, print_json, print_listing, print_table, print_text
from seshmagic.client.hub import HubClient
from seshmagic.protocol.administration import Deletion, SettledDeletions
from seshmagic.protocol.errors import Problem

group = options.Group(
    help="What sources have deleted, until its recovery window ends. An ID is a deletion's or a session's."
)

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)
_sources = click.option(
    "--source", "sources", multiple=True, metavar="ID", help="Only this source's. Repeatable."
)


@group.command("list")
@_ids
@_sources
@options.as_json
@hub_options
def list_deletions(ids: tuple[str, ...], sources: tuple[str, ...], as_json: bool) -> None:
    """List the deletions that can still be undone, newest first."""
    with connect() as hub:
        found = _find(hub, ids, sources)
    print_listing("deletions that can be undone", found, len(found), as_json, _print)


@group.command()
@_ids
@_sources
@options.yes
@options.as_json
@hub_options
def restore(ids: tuple[str, ...], sources: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Serve deleted versions again, and ignore later deletions of them. Needs an admin token."""
    with connect(reading=False) as hub:
        chosen = _choose(hub, ids, sources, None if yes else "Undo {}?")
        _report(
            hub.admin.restore_deletions([each.id for each in chosen]), chosen, "Restored", as_json=as_json
        )


@group.command()
@_ids
@_sources
@options.yes
@options.as_json
@hub_options
def purge(ids: tuple[str, ...], sources: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Destroy the bytes of deleted versions now. Needs an admin token."""
    with connect(reading=False) as hub:
        chosen = _choose(hub, ids, sources, None if yes else "Make {} final? This cannot be undone.")
        _report(hub.admin.purge_deletions([each.id for each in chosen]), chosen, "Purged", as_json=as_json)


def _find(hub: HubClient, ids: tuple[str, ...], sources: tuple[str, ...]) -> list[Deletion]:
    wanted = set(ids)
    found = hub.admin.deletions(sources)
    return [each for each in found if not wanted or wanted & {str(each.id), each.session_id}]


def _choose(
    hub: HubClient, ids: tuple[str, ...], sources: tuple[str, ...], question: str | None
) -> list[Deletion]:
    found = _find(hub, ids, sources)
    if unknown := set(ids).difference(*({str(each.id), each.session_id} for each in found)):
        raise Problem(
            f"no deletion of {', '.join(sorted(unknown))} can be undone; see 'seshmagic deletions list'"
        )
    if found and question:
        with redirect_stdout(sys.stderr):
            _print(found)
        confirm(question.format(text.count(len(found), "deletion")))
    return found


def _report(outcome: SettledDeletions, chosen: list[Deletion], verb: str, *, as_json: bool) -> None:
    if as_json:
        print_json(outcome)
    else:
        absent = len({each.id for each in chosen if each.size_bytes is None}.intersection(outcome.settled))
        print_text(f"{verb} {text.count(len(outcome.settled) - absent, 'version')}")
        if absent:
            print_text(f"The hub does not hold {absent:,} more, which expired or never arrived.")
    if outcome.skipped:
        raise Problem(f"restored or purged meanwhile: {', '.join(map(str, outcome.skipped))}")


def _print(found: list[Deletion]) -> None:
    print_table(
        ("id", "source", "harness", "session", "size", "deleted", "purged"),
        (
            (
                each.id,
                each.source_instance_id,
                each.harness,
                each.session_id,
                "not held" if each.size_bytes is None else text.size(each.size_bytes),
                each.deleted_at,
                each.recoverable_until,
            )
            for each in found
        ),
    )
