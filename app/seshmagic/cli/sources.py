"""`seshmagic sources`: the installations that replicate to the hub."""

from seshmagic.cli.operator_enrol import enrol
from seshmagic.cli.options import AllowHttp, Json, Token, Url, connect, new_app
from seshmagic.cli.output import print_heading, print_listing, print_table
from seshmagic.protocol.replies import SourceHealth

app = new_app("Installations that replicate to the hub.")


@app.command("list")
def list_sources(
    as_json: Json = False, url: Url = None, token: Token = None, allow_http: AllowHttp = False
) -> None:
    """List sources, with their waiting revisions, refused requests and expiring tokens."""
    with connect(url, token, allow_http) as hub:
        sources = hub.sources()
    print_listing("sources", sources, len(sources), as_json, _print_sources)


app.command()(enrol)


def _print_sources(sources: list[SourceHealth]) -> None:
    print_table(
        ("source", "last contact", "runs", "sessions", "waiting", "refused"),
        (
            (
                _name(s),
                s.last_contact_at,
                s.runs,
                s.sessions,
                s.waiting_count,
                sum(r.count for r in s.refusals),
            )
            for s in sources
        ),
    )
    _print_section(
        "Waiting revisions",
        ("source", "run", "revision", "since", "waiting for", "detail"),
        [
            (_name(s), w.execution_id, str(w.revision_sequence), w.since, w.waiting_for, w.detail)
            for s in sources
            for w in s.waiting
        ],
    )
    _print_section(
        "Latest refusals",
        ("source", "last", "times", "status", "route", "subject", "reason"),
        [
            (_name(s), r.last_at, r.count, r.status, r.route, r.subject, r.message)
            for s in sources
            for r in s.refusals
        ],
    )
    _print_section(
        "Tokens about to expire",
        ("source", "token", "name", "expires"),
        [(_name(s), t.id, t.name, t.expires_at) for s in sources for t in s.expiring_tokens],
    )


def _print_section(heading: str, headers: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        print_heading(heading)
        print_table(headers, rows)


def _name(source: SourceHealth) -> str:
    return source.source_instance_id or "(no source)"
