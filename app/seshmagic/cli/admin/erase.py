"""`seshmagic erase` and `seshmagic erasures`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from seshmagic.cli import options, text
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import (
    agrees,
    confirm,
    print_fields,
    print_heading,
    print_json,
    print_listing,
    print_table,
    print_text,
    remark,
)
from seshmagic.client.hub import HubClient
from seshmagic.protocol.erasure import (
    BulkErasurePreview,
    BulkErasureReceipt,
    ErasurePreview,
    ErasureReceipt,
    HeldCopy,
    OtherCopy,
    Whose,
)
from seshmagic.protocol.errors import Problem

_whose_options = options.together(
    click.option(
        "--owner",
        multiple=True,
        type=options.parse_email,
        metavar="EMAIL",
        help="All of this person's sessions. Repeatable.",
    ),
    click.option("--source", multiple=True, metavar="ID", help="All that this source has sent. Repeatable."),
)


@click.command()
@click.argument("harness", required=False, help="Such as claude or codex.")
@click.argument("session_id", required=False, metavar="[ID]", help="The session's whole id.")
@_whose_options
@click.option(
    "--related/--no-related",
    default=None,
    help="Also erase its subagents, forks and resumes, and its runs' failed commands. "
    "Default: ask; with --yes, do not.",
)
@click.option("--unseen", is_flag=True, help="Bar an id that the hub has never seen.")
@click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
@options.yes
@options.as_json
@hub_options
def erase(
    harness: str | None,
    session_id: str | None,
    owner: tuple[str, ...],
    source: tuple[str, ...],
    related: bool | None,
    unseen: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase a session's versions from every source, and refuse it from now on. Needs an admin token.

    With --owner or --source, erase all of that person's or machine's copies, and nobody else's.
    """
    if whose := _whose(owner, source, harness, related, unseen):
        return _erase_in_bulk(whose, dry_run=dry_run, yes=yes, as_json=as_json)
    if harness is None or session_id is None:
        raise click.UsageError("give HARNESS and ID, or --owner, or --source")
    with connect(reading=False) as hub:
        preview = hub.erasures.preview(harness, session_id)
        if dry_run:
            return print_json(preview) if as_json else _print_preview(preview)
        if preview.is_unseen and not unseen:
            raise _unseen(hub, preview)
        with redirect_stdout(sys.stderr):
            _print_preview(preview)
        if not (yes or (preview.already_erased and not related)):
            confirm(f"Erase {harness} session {session_id}? This cannot be undone.")
        others = text.count(len(preview.related), "related session")
        if related is None and preview.related and not yes:
            related = agrees(f"Erase the {others} too?")
        steps = preview.steps(with_related=bool(related))
        receipts = [hub.erasures.erase(*named) for named in steps][::-1]
    kept = [] if related else preview.staying
    if as_json:
        print_json({"items": receipts, "kept": kept})
    else:
        _print_receipt(receipts[0])
        if receipts[1:]:
            print_heading("Erased with it")
            _print_receipts(receipts[1:])
            remark("'seshmagic erasures HARNESS ID' shows the receipt of each.")
    if kept:
        remark(
            f"Kept {text.count(len(kept), 'related session')}, listed above, which may repeat its text: "
            "erase each by its id."
        )
    return None


@click.command()
@click.argument("harness", required=False)
@click.argument("session_id", required=False, metavar="[ID]")
@_whose_options
@click.option("--pending", is_flag=True, help="Only those that are not finished.")
@options.limit(100)
@options.as_json
@hub_options
def erasures(
    harness: str | None,
    session_id: str | None,
    owner: tuple[str, ...],
    source: tuple[str, ...],
    pending: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List erasures, newest first, or show the current receipt of one. Needs the audit scope."""
    whose, state = _whose(owner, source, harness), "pending" if pending else None
    with connect(reading=False) as hub:
        in_bulk = [
            each
            for each in hub.erasures.bulk_receipts(harness=harness, session_id=session_id)
            if (not whose or Whose(owner=each.owner, source_instance_id=each.source_instance_id) in whose)
            and not (pending and each.state == "finished")
        ]
        if whose:
            print_listing("erasures", in_bulk, limit, as_json, _print_bulk_receipts)
            return
        found = list(hub.erasures.receipts(limit + 1, harness=harness, session_id=session_id, state=state))
    if session_id is None:
        _print_both(found, in_bulk, limit, as_json=as_json)
    elif in_bulk and not found:
        print_listing("erasures", in_bulk, limit, as_json, _print_bulk_receipts)
    elif not found:
        raise Problem(f"{session_id} has no {'pending ' if pending else ''}erasure; give the whole id")
    elif as_json:
        print_json(found[0])
    else:
        _print_receipt(found[0])


def _print_both(
    found: list[ErasureReceipt], in_bulk: list[BulkErasureReceipt], limit: int, *, as_json: bool
) -> None:
    if as_json:
        print_json({"items": found[:limit], "more": len(found) > limit, "in_bulk": in_bulk})
        return
    if found or not in_bulk:
        print_listing("erasures", found, limit, as_json, _print_receipts)
    if in_bulk:
        print_heading("Of all of a person's or a source's sessions")
        print_table(
            ("owner", "source", "requested", "state", "waiting for", "unreachable archives"),
            [
                (
                    r.owner,
                    r.source_instance_id,
                    r.requested_at,
                    r.state,
                    _in(r, "pending"),
                    _in(r, "unreachable"),
                )
                for r in in_bulk
            ],
        )
    if any(each.state == "incomplete" for each in in_bulk):
        remark("An incomplete one was cut off: run its 'seshmagic erase' again.")


def _whose(owners: tuple[str, ...], sources: tuple[str, ...], *of_one_session: object) -> list[Whose]:
    if (owners and sources) or ((owners or sources) and any(of_one_session)):
        raise click.UsageError("give only one of a session, --owner and --source")
    return [Whose(owner=each) for each in dict.fromkeys(owners)] + [
        Whose(source_instance_id=each) for each in dict.fromkeys(sources)
    ]


def _erase_in_bulk(whose: list[Whose], *, dry_run: bool, yes: bool, as_json: bool) -> None:
    """All are previewed first, so that one mistyped name erases nothing."""
    with connect(reading=False) as hub:
        previews = list(map(hub.erasures.preview_in_bulk, whose))
        if dry_run and as_json:
            return _print_one_or_list(previews)
        with redirect_stdout(sys.stdout if dry_run else sys.stderr):
            for preview in previews:
                _print_bulk_preview(preview)
        if dry_run:
            return None
        if not yes:
            names = " and ".join(each.owner or each.source_instance_id or "" for each in whose)
            confirm(
                f"Erase all that {names} {'has' if len(whose) == 1 else 'have'} sent? This cannot be undone."
            )
        receipts = list(map(hub.erasures.erase_in_bulk, whose))
    ending = "people remove" if whose[0].owner else "sources retire"
    remark(f"New sessions are still accepted, unless '{ending}' has ended the tokens.")
    return _print_one_or_list(receipts) if as_json else _print_bulk_receipts(receipts)


def _print_one_or_list(items: Sequence[object]) -> None:
    print_json(items[0] if len(items) == 1 else {"items": items, "next_cursor": None})


def _print_bulk_preview(preview: BulkErasurePreview) -> None:
    if preview.shares:
        print_heading("To be erased, with all that was derived from it")
        print_table(
            ("source", "sessions", "versions"),
            [(each.source_instance_id, each.sessions, each.versions) for each in preview.shares],
        )
    else:
        print_text(f"The hub holds no session of {preview.owner or preview.source_instance_id}.")
    if preview.runs:
        print_text(
            f"The inventories of {text.count(preview.runs, 'run')} stay, with no text and no CI actor."
        )
    _print_others(preview.others, preview.other_count)
    print()


def _print_others(others: list[OtherCopy], total: int) -> None:
    if others:
        shown = "" if total == len(others) else f"; the first {len(others):,} of {total:,}"
        print_heading(f"Copies that others hold, which stay ('erase HARNESS ID' takes every copy{shown})")
        print_table(
            ("harness", "session", "source", "owner", "relation"),
            [
                (
                    c.harness,
                    c.session_id,
                    c.source_instance_id or "(batch)",
                    c.owner,
                    "same session" if c.same_session else "shares history",
                )
                for c in others
            ],
        )


def _print_bulk_receipts(receipts: list[BulkErasureReceipt]) -> None:
    for receipt in receipts:
        versions = text.count(receipt.versions, "version")
        requester = text.actor(receipt.requested_by, receipt.requested_by_name)
        print_fields(
            {
                "Owner" if receipt.owner else "Source": receipt.owner or receipt.source_instance_id,
                "Erasure": receipt.state,
                "Requested": f"{text.cell(receipt.requested_at)} by {requester}",
                "On the hub": f"{versions} of {text.count(receipt.sessions, 'session')} erased",
            }
        )
        _print_others(receipt.others, receipt.other_count)
        _print_elsewhere(receipt)


def _unseen(hub: HubClient, preview: ErasurePreview) -> Problem:
    # What cannot be undone takes no guess at an id, and barring the start of one would erase nothing.
    given = preview.session_id
    found = hub.sessions.list(limit=3, id_prefix=given, harness=preview.harness)
    if longer := ", ".join(sorted({each.session_id for each in found})):
        return Problem(f"erasing needs the whole id, and {given} is only the start of {longer}")
    return Problem(f"{preview.unseen_text}, or pass --unseen to bar it all the same")


def _print_preview(preview: ErasurePreview) -> None:
    print_fields(
        {
            "Session": f"{preview.harness} {preview.session_id}",
            "On the hub": "erased already" if preview.already_erased else _amount(preview.copies),
            "Sources to tell": preview.sources,
        }
    )
    if preview.copies:
        print_heading("Copies")
        print_table(
            ("source", "versions", "longest", "host"),
            [
                (copy.source_instance_id or "(batch)", copy.versions, text.size(copy.size_bytes), copy.host)
                for copy in preview.copies
            ],
        )
    if preview.forks_within:
        print_heading("Forks that were sent under its id, and go with it")
        print_text(text.cell(preview.forks_within))
    if preview.related:
        print_heading("Related sessions, which may repeat its text")
        print_table(
            ("harness", "session", "relation"),
            [(r.harness, r.session_id, r.relation_text) for r in preview.related],
        )
    print()


def _print_receipt(receipt: ErasureReceipt) -> None:
    requester = text.actor(receipt.requested_by, receipt.requested_by_name)
    erased = f"erased at {text.cell(receipt.erased_at)}" if receipt.erased_at else "hidden, and being erased"
    print_fields(
        {
            "Session": f"{receipt.harness} {receipt.session_id}",
            "Erasure": receipt.state,
            "Requested": f"{text.cell(receipt.requested_at)} by {requester}",
            "On the hub": f"{_amount(receipt.copies)} {erased}, with all that was derived from them",
        }
    )
    _print_elsewhere(receipt)


def _print_elsewhere(receipt: ErasureReceipt | BulkErasureReceipt) -> None:
    if receipt.archives:
        print_heading("Archives of sources (a pending one is erased by its next sync)")
        print_table(
            ("source", "state", "confirmed"),
            [(each.source_instance_id, each.state, each.confirmed_at) for each in receipt.archives],
        )
    print_heading("Copies out of the hub's reach")
    for copy in receipt.unreachable:
        print_text(f"- {text.one_line(copy.place)}\n    {text.one_line(copy.remedy)}")


def _print_receipts(receipts: list[ErasureReceipt]) -> None:
    print_table(
        ("harness", "session", "requested", "state", "waiting for", "unreachable archives"),
        [
            (r.harness, r.session_id, r.requested_at, r.state, _in(r, "pending"), _in(r, "unreachable"))
            for r in receipts
        ],
    )


def _in(receipt: ErasureReceipt | BulkErasureReceipt, state: str) -> list[str]:
    return [archive.source_instance_id for archive in receipt.archives if archive.state == state]


def _amount(copies: list[HeldCopy]) -> str:
    return text.count(sum(copy.versions for copy in copies), "version")
