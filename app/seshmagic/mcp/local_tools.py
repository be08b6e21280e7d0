"""Reads this machine's own inventory. It needs no hub, and starts no capture or reconstruction."""

import asyncio
from typing import Annotated

import msgspec
from msgspec import Meta

from seshmagic.mcp.fitting import REPLY_BYTES, abridge, fit_page, size_of
from seshmagic.mcp.tool import Answer, Arguments, Cursor, HubRoutes, Json, Limit, Name, Tools
from seshmagic.protocol.errors import Malformed, NotFound
from seshmagic.protocol.inventory import FactKind
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.source import Source
from seshmagic.source.home import home_path
from seshmagic.source.reads.inventory import DEFAULT_PAGE_ITEMS, Inventory
from seshmagic.source.reads.model import NO_FILTERS, Filters
from seshmagic.source.reads.traversal import READING_ORDER

tools = Tools()


class Selection(Arguments, kw_only=True):
    execution_id: Annotated[str, Meta(min_length=1, description="An execution id, or a unique prefix.")]
    snapshot_id: Annotated[str, Meta(description="`snapshot.snapshot_id` of the status.")] | None = None
    kind: FactKind | None = None
    phase_id: Name | None = None
    attempt_id: Name | None = None
    node_key: (
        Annotated[str, Meta(description="Look up one node, by a key in `item_keys` or a gap.")] | None
    ) = None
    all: Annotated[bool, Meta(description="Read every section, or all of `kind`, as far as fits.")] = False
    limit: Limit | None = None
    cursor: Cursor | None = None

    @property
    def filters(self) -> Filters:
        return Filters(self.phase_id, self.attempt_id)


@tools.add
async def syn_get_session_inventory(_: HubRoutes, arguments: Selection) -> Answer:
    """The sessions of a run that was recorded on this machine. With only `execution_id`: its status, where
    `summary.complete` alone says that the list is complete. With `snapshot_id`: a page of one section
    (`kind`, by default node) of that revision."""
    if not home_path().exists():
        raise NotFound("no run has been recorded on this machine; list_runs shows those on the hub")
    with await asyncio.to_thread(Source) as source:
        return await _read(source.inventory, arguments)


async def _read(inventory: Inventory, wanted: Selection) -> Answer:
    if wanted.all:
        _refuse(wanted, "cannot be combined with `all`", "cursor", "node_key")
        return await asyncio.to_thread(_everything, inventory, wanted)
    paging = "kind", "phase_id", "attempt_id", "limit", "cursor"
    if (snapshot_id := wanted.snapshot_id) is None:
        _refuse(wanted, "needs `snapshot_id` or `all`", "node_key", *paging)
        return abridge(_plain(await asyncio.to_thread(inventory.status, wanted.execution_id)))
    if wanted.node_key is not None:
        _refuse(wanted, "cannot be combined with `node_key`", *paging)
        node = await asyncio.to_thread(inventory.node, wanted.execution_id, snapshot_id, wanted.node_key)
        return abridge(_plain(node))
    return await fit_page(
        lambda limit: asyncio.to_thread(_page, inventory, wanted, snapshot_id, wanted.kind or "node", limit),
        wanted.limit or DEFAULT_PAGE_ITEMS,
        "items",
    )


def _everything(inventory: Inventory, wanted: Selection) -> Answer:
    status = inventory.status(wanted.execution_id)
    head = status.snapshot.snapshot_id if status.snapshot else None
    snapshot_id = wanted.snapshot_id or head
    read: Json = {"run": _plain(status.run), "summary": _plain(status.summary), "snapshot_id": snapshot_id}
    if snapshot_id is None:
        return Answer(
            read | {"complete": False}, ("No revision is published yet: the sessions are unknown.",)
        )
    limit = MAX_PAGE_ITEMS
    while True:
        sections = [
            _page(inventory, wanted, snapshot_id, kind, limit)
            for kind in ((wanted.kind,) if wanted.kind else READING_ORDER)
        ]
        for section in sections:
            read["coverage"] = section.pop("snapshot")["coverage"]
        read["sections"] = sections
        if size_of(read) <= REPLY_BYTES or limit == 1:
            break
        limit = max(1, max(len(section["items"]) for section in sections) * 2 // 3)
    cut = [section["kind"] for section in sections if section["next_cursor"]]
    saw_it_all = not (cut or wanted.kind) and wanted.filters == NO_FILTERS
    answer = abridge(read | {"complete": saw_it_all and snapshot_id == head and status.summary.complete})
    if cut:
        return answer.noting(
            f"Cut to fit: {', '.join(cut)}. Go on without `all`, with snapshot_id, kind and its next_cursor."
        )
    return answer


def _page(inventory: Inventory, wanted: Selection, snapshot_id: str, kind: FactKind, limit: int) -> Json:
    page = inventory.page(
        wanted.execution_id, snapshot_id, kind, limit=limit, cursor=wanted.cursor, filters=wanted.filters
    )
    return _plain(page)


def _refuse(wanted: Selection, why: str, *names: str) -> None:
    for name in names:
        if getattr(wanted, name) is not None:
            raise Malformed(f"`{name}` {why}")


def _plain(value: msgspec.Struct) -> Json:
    return msgspec.json.decode(msgspec.json.encode(value), type=Json)
