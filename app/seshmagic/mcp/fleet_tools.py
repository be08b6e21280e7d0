"""Tools that look across all installations."""

from datetime import datetime
from typing import Annotated

from msgspec import convert, field, to_builtins

from seshmagic.filters import ReportQuery, SearchQuery, UsageFilter, described
from seshmagic.mcp.fitting import fit_items, fit_page, with_backlog
from seshmagic.mcp.tool import (
    Answer,
    HubRoutes,
    Json,
    Tools,
)
from seshmagic.protocol.audit import Witness
from seshmagic.protocol.ids import Text
from seshmagic.protocol.report import needs_attention

tools = Tools()

_WITNESSES_SHOWN = 30
_OF_HIT = ("session_id", "harness", "source_instance_id", "content_hash", "last_activity_at", "matches")
_OF_METADATA = ("repo", "project", "model", "workflow_id")


class Search(SearchQuery, kw_only=True):
    q: Annotated[Text, described('Words and "quoted phrases"; all must occur.')] = field(
        name="query", default=""
    )


@tools.add
async def search_sessions(hub: HubRoutes, arguments: Search) -> Answer:
    """Find sessions by what was said and done in them, newest first; with no words, list them. To read from
    a match on, give get_session_events `after={"id": event_id - 1}`, and the match's `content_hash`
    if it has one."""
    query = arguments.parameters() | {"with_cost": True}

    async def fetch(limit: int) -> Json:
        page = await hub("/v1/sessions/search", query | {"limit": limit})
        return page | {"items": list(map(_hit, page["items"]))}

    return with_backlog(await fit_page(fetch, arguments.limit, "items"))


@tools.add
async def get_usage(hub: HubRoutes, arguments: UsageFilter) -> Answer:
    """Tokens and dollars across sessions, in groups. Each request counts once. `estimated_cost_usd` is a
    list-price estimate without the `unpriced_request_count` requests. Null means unknown, not 0."""
    return await fit_items(hub, "/v1/usage", arguments.parameters())


@tools.add
async def get_audit_report(hub: HubRoutes, arguments: ReportQuery) -> Answer:
    """What needs attention across installations. `tallies` count the findings of every kind that has any;
    `items` is a page of them, gravest first, each naming its run or session."""
    query = arguments.parameters()

    async def fetch(limit: int) -> Json:
        report = await hub("/v1/audit/report", query | {"limit": limit})
        witnesses = convert(report.pop("witnesses"), list[Witness])
        now = datetime.fromisoformat(report["generated_at"])
        shown = [each for each in witnesses if needs_attention(each, now, arguments.silent_seconds)]
        return report | {
            "tallies": [tally for tally in report["tallies"] if tally["count"]],
            "witness_count": len(witnesses),
            "witnesses_needing_attention": to_builtins(shown[:_WITNESSES_SHOWN]),
        }

    return await fit_page(fetch, arguments.limit, "items")


def _hit(item: Json) -> Json:
    metadata = item.get("metadata") or {}
    if_given = {
        name: item[name] for name in ("made", "estimated_cost_usd", "unpriced_request_count") if name in item
    }
    return (
        {name: item.get(name) for name in _OF_HIT}
        | if_given
        | {name: metadata.get(name) for name in _OF_METADATA}
    )
