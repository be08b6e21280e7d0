"""Completes the ids in a tool's arguments, as commands do: from their start, and with a run's source."""

from typing import Any

import msgspec
from msgspec.structs import replace

from seshmagic.client.arguments import Values
from seshmagic.client.prefixes import MOST_COPIES, only_run, only_session, run_queries
from seshmagic.filters import RunFilter, Window
from seshmagic.mcp.tool import Answer, HubRoutes, Json, Tool
from seshmagic.protocol.envelope import StoredHeader
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.runs import RunListItem


async def answer_by_prefix(tool: Tool, hub: HubRoutes, given: Json) -> Answer:
    arguments = tool.parse(given)
    absence = None
    # A filter that names nothing gives an empty list, so only a read of one thing can try its id first.
    if not isinstance(arguments, Window) and not _lacks_source(arguments):
        try:
            return await tool.answer(hub, arguments)
        except NotFound as refusal:
            absence = refusal
    try:
        whole = await _whole_ids(hub, arguments)
    except NotFound as refusal:
        raise absence or refusal from None
    changes = {name: value for name, value in whole.items() if value != getattr(arguments, name)}
    if absence and not changes:
        raise absence
    answer = await tool.answer(hub, replace(arguments, **changes))
    return answer.noting(*(f"Answered for {name}={value!r}." for name, value in changes.items()))


def _lacks_source(arguments: Any) -> bool:
    return hasattr(arguments, "execution_id") and arguments.source_instance_id is None


async def _whole_ids(hub: HubRoutes, arguments: Any) -> dict[str, str]:
    whole, source = {}, getattr(arguments, "source_instance_id", None)
    if given := getattr(arguments, "session_id", None):
        query = {"id_prefix": given, "source_instance_id": source, "limit": MOST_COPIES}
        found = msgspec.convert((await hub("/v1/sessions/search", query))["items"], list[StoredHeader])
        harness = getattr(arguments, "harness", None) or getattr(arguments, "source", None)
        whole["session_id"] = only_session(given, harness, found)
    if name := getattr(arguments, "execution_id", None):
        runs = await _runs_named(hub, name, source)
        if not isinstance(arguments, Window):
            whole |= msgspec.structs.asdict(only_run(name, source, runs))
        elif runs or not isinstance(arguments, RunFilter):
            # As a filter, an id may well be that of a run on each of several sources.
            ids = {run.execution_id for run in runs}
            whole["execution_id"] = only_run(name, source, runs if len(ids) > 1 else runs[:1]).execution_id
    return whole


async def _runs_named(hub: HubRoutes, name: str, source: Values) -> list[RunListItem]:
    for query in run_queries(name, source):
        if found := (await hub("/v1/workflow-runs", query))["items"]:
            break
    return msgspec.convert(found, list[RunListItem])
