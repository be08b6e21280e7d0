"""`seshmagic audit log|key|export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seshmagic.cli.audit.verify import witnessing
from seshmagic.cli.options import AllowHttp, Json, Limit, Since, Token, Until, Url, connect
from seshmagic.cli.output import print_fields, print_json, print_listing, print_table, print_text

if TYPE_CHECKING:
    from seshmagic.client.hub import HubClient
    from seshmagic.protocol.audit import Entry

Session = Annotated[str | None, typer.Option("--session", metavar="ID", help="Only about this session.")]
Actor = Annotated[
    str | None,
    typer.Option("--token-id", "--actor", metavar="ID", help="Only by this token, or 'operator' or 'hub'."),
]
Action = Annotated[str | None, typer.Option(metavar="NAME", help="Only this action, such as text_read.")]

_NAMING = ("source_instance_id", "execution_id", "revision_id", "harness", "session_id", "token_id")


def log(
    session: Session = None,
    actor: Actor = None,
    action: Action = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List changes and reads of text, newest first."""
    with connect(url, token, allow_http) as hub:
        entries = hub.audit.entries(
            limit=limit + 1,
            newest_first=True,
            session_id=session and _logged_id(hub, session),
            actor=actor,
            action=action,
            since=since,
            until=until,
        )
        print_listing("entries", entries, limit, as_json, _print_entries)


def key(as_json: Json = False, url: Url = None, token: Token = None, allow_http: AllowHttp = False) -> None:
    """Print the key that verifies the log. Auditors should keep their own copy."""
    with connect(url, token, allow_http) as hub:
        shown = str(hub.audit.key())
    print_json({"key": shown}) if as_json else print_text(shown)


def export(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="A new or empty folder.")] = Path(
        "audit-log"
    ),
    session: Session = None,
    actor: Actor = None,
    action: Action = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Save the log, or part of it, with proofs. 'audit verify FOLDER' checks them offline."""
    from seshmagic.client.export.log import export_log

    with witnessing(url, token, allow_http) as (hub, witness):
        checkpoint = witness.look().checkpoint
        saved = export_log(
            hub.audit,
            checkpoint,
            out,
            session_id=session and _logged_id(hub, session),
            actor=actor,
            action=action,
            since=since,
            until=until,
        )
    if as_json:
        print_json({"folder": str(out), "entries": saved, "epoch": checkpoint.epoch, "size": checkpoint.size})
    else:
        print_fields({"Folder": str(out), "Entries": f"{saved:,} of {checkpoint.size:,}"})


def _logged_id(hub: "HubClient", given: str) -> str:
    """The log is asked first, since it also knows the ids of erased sessions."""
    from seshmagic.cli.sessions.ids import complete_id

    is_whole = list(hub.audit.entries(limit=1, session_id=given))
    return given if is_whole else complete_id(hub, given, None, None)


def _print_entries(entries: list["Entry"]) -> None:
    print_table(
        ("entry", "time", "action", "by", "subject"),
        ((str(entry.index), entry.at, entry.action, entry.actor, _subject(entry)) for entry in entries),
    )


def _subject(entry: "Entry") -> str:
    import msgspec

    from seshmagic.protocol.audit import ENVELOPE_DIGEST

    names = [str(entry.subject[name]) for name in _NAMING if entry.subject.get(name) is not None]
    details = [
        f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in entry.subject.items()
        if name not in (*_NAMING, ENVELOPE_DIGEST)
    ]
    return " ".join(names + details)
