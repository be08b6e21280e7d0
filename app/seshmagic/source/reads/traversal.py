"""One client's read of a run across pages and sections, and how much of the run that read proves."""

from typing import Protocol

from msgspec import Struct

from seshmagic.inventory.snapshot import Counts, CoverageReport
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.inventory import FactKind, Payload, Run
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.source.jobs import Job
from seshmagic.source.reads.cursors import pack, unpack
from seshmagic.source.reads.inventory import DEFAULT_PAGE_ITEMS
from seshmagic.source.reads.model import NO_FILTERS, Filters, Page, Status, Summary

MAX_PAGES = 10_000
READING_ORDER: tuple[FactKind, ...] = (
    "node",
    "membership",
    "edge",
    "capture",
    "gap",
    "binding",
    "retraction",
)


class Pages(Protocol):
    """This source's inventory, or another's over HTTP."""

    def status(self, execution_id: str) -> Status: ...
    def page(
        self,
        execution_id: str,
        snapshot_id: str,
        kind: FactKind,
        *,
        limit: int,
        cursor: str | None,
        filters: Filters,
    ) -> Page: ...


class Bookmark(Struct, frozen=True, array_like=True):
    """A page's cursor with all that it is bound to, so that it can be given alone."""

    run: Run
    snapshot_id: str
    kind: FactKind
    filters: Filters
    cursor: str | None


class Request(Struct, frozen=True, kw_only=True):
    everything: bool = False
    kind: FactKind | None = None
    filters: Filters = NO_FILTERS
    limit: int | None = None
    bookmark: str | None = None
    max_pages: int = MAX_PAGES

    @property
    def every_section(self) -> bool:
        return self.everything and self.kind is None and self.bookmark is None


class Traversal(Struct, kw_only=True):
    status: Status
    refresh: Job | None = None
    summary: Summary
    filters: dict[str, str]
    pages: list[Page] = []
    snapshot_id: str | None = None
    revision: str | None = None
    coverage: CoverageReport | None = None
    counts: Counts | None = None
    gaps: list[Payload] | None = None
    next_cursor: str | None = None
    coverage_complete: bool = False
    traversal_complete: bool = False
    pending_sections: list[FactKind] = []
    page_budget_exhausted: bool = False
    complete: bool = False


def traverse(inventory: Pages, execution_id: str, request: Request) -> Traversal:
    status = inventory.status(execution_id)
    start = _start(status, request)
    filters = start.filters if start else request.filters
    named = {"phase_id": filters.phase_id, "attempt_id": filters.attempt_id}
    read = Traversal(
        status=status,
        summary=status.summary,
        filters={name: value for name, value in named.items() if value is not None},
    )
    if start is None:
        return read

    whole = _read_pages(inventory, start, request, read)
    head = status.snapshot if status.snapshot and status.snapshot.snapshot_id == start.snapshot_id else None
    pinned = head or read.pages[0].snapshot
    read.snapshot_id, read.revision = pinned.snapshot_id, pinned.revision
    read.coverage, read.counts = pinned.coverage, pinned.counts
    if "gap" in whole:
        read.gaps = [gap for page in read.pages if page.kind == "gap" for gap in page.items]
    read.pending_sections = [kind for kind in READING_ORDER if kind not in whole]
    read.coverage_complete = status.summary.complete and head is not None
    read.traversal_complete = not read.pending_sections and not read.filters
    read.complete = read.coverage_complete and read.traversal_complete
    return read


def _start(status: Status, request: Request) -> Bookmark | None:
    if request.bookmark is None:
        if status.snapshot is None:
            return None
        return Bookmark(
            status.run, status.snapshot.snapshot_id, request.kind or "node", request.filters, None
        )
    mark = unpack(request.bookmark, Bookmark)
    asked = {
        "execution": (status.run, mark.run),
        "--kind": (request.kind, mark.kind),
        "--phase": (request.filters.phase_id, mark.filters.phase_id),
        "--attempt": (request.filters.attempt_id, mark.filters.attempt_id),
    }
    for name, (given, bound) in asked.items():
        if given not in (None, bound):
            raise Problem(f"the cursor belongs to another {name}: repeat the earlier one, or drop --cursor")
    return mark


def _read_pages(inventory: Pages, start: Bookmark, request: Request, read: Traversal) -> set[FactKind]:
    """Fill in the pages and the next cursor. Returns the sections that were read from end to end."""
    limit = request.limit or _page_size(read.status)
    whole: set[FactKind] = set()
    for kind in READING_ORDER if request.every_section else (start.kind,):
        cursor = start.cursor
        while True:
            budget_spent = len(read.pages) == request.max_pages
            if budget_spent or (read.pages and not request.everything):
                read.page_budget_exhausted = request.everything
                read.next_cursor = pack(Bookmark(start.run, start.snapshot_id, kind, start.filters, cursor))
                return whole
            page = inventory.page(
                start.run.execution_id,
                start.snapshot_id,
                kind,
                limit=limit,
                cursor=cursor,
                filters=start.filters,
            )
            read.pages.append(page)
            if (cursor := page.next_cursor) is None:
                break
        if start.cursor is None:
            whole.add(kind)
    return whole


def _page_size(status: Status) -> int:
    """The default, unless a run is so large that default pages would outrun the page budget."""
    fitting = DEFAULT_PAGE_ITEMS * (MAX_PAGES - len(READING_ORDER))
    return (
        MAX_PAGE_ITEMS if status.snapshot and status.snapshot.counts.total > fitting else DEFAULT_PAGE_ITEMS
    )
