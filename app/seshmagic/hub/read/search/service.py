"""Finds sessions by their words, tools, edited files and envelopes."""

import asyncio
from asyncio import get_running_loop
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Select, exists, select

from seshmagic.filters import ActionQuery, SearchQuery
from seshmagic.hub.catalog.copies import stands_for
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.streams import Streams, open_streams
from seshmagic.hub.core.queries import Time, read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.sealing import word_secret
from seshmagic.hub.derive.words import Hasher
from seshmagic.hub.read.actions.listing import find_actions
from seshmagic.hub.read.costs import (
    cost_cursor,
    cost_fields,
    cost_of_session,
    costliest_first,
    with_cost,
)
from seshmagic.hub.read.filtering import refresh_for
from seshmagic.hub.read.listing import Listed, is_outdated, listed_header, listing, page_of
from seshmagic.hub.read.search.checking import Candidate, Checker, TermCheck
from seshmagic.hub.read.search.matching import Term, parse_terms
from seshmagic.hub.read.search.statements import (
    ELSEWHERE,
    MOST_RARE_BLOCKS,
    Place,
    Search,
    candidates,
    conditions_of,
    probe,
)
from seshmagic.hub.read.view import View
from seshmagic.protocol.errors import Malformed, Unavailable
from seshmagic.protocol.ids import Count
from seshmagic.protocol.limits import MAX_PAGE_ITEMS, MIB
from seshmagic.protocol.search import Match, SearchPage

routes = Routes()

PAGE_SECONDS = 10.0
"""After this long a page with a hit is cut short, and its cursor says where to go on."""
EMPTY_PAGE_SECONDS = 50.0
"""The same for a page with no hit yet. Many proxies give up after a minute."""
_FEWEST_CANDIDATES = 16
_MOST_CANDIDATES = 1024
_MOST_SCANNED_BYTES = 256 * MIB
"""Bounds the candidates that are checked together, since a page can only be cut short between them."""
_KEYS_PER_CLAUSE = 16

_Position = tuple[Time, Count]
_NEWEST = datetime.max.replace(tzinfo=UTC), 0


class Results(Struct):
    """Encodes as a `SearchPage`. An item is a stored envelope without `raw`, unknown fields included."""

    items: list[dict[str, Any]]
    next_cursor: str | None
    unindexed: int


class _Statements(NamedTuple):
    probe: Select[Any]
    among_ids: Select[Any]
    among_all: Select[Any]


@dataclass
class _Page:
    """What a search has found so far. `position` is the last session checked, if more may follow."""

    hits: list[tuple[Version, list[Match]]] = field(default_factory=list)
    position: _Position | None = None
    unindexed: int = 0


@routes.get("/v1/sessions/search", "metadata", gives=SearchPage)
async def search_sessions(view: View, query: SearchQuery) -> Results:
    """Sessions by their words, tools, edited files, commits, run, envelope fields and tags; newest first."""
    if query.commit is None and query.pull_request is None:
        return await _search(view, Search(**asdict(query)))
    asked = {
        name: getattr(query, name)
        for name in ("commit", "pull_request", "source_instance_id", "owner", "team")
    }
    made, facts = await find_actions(view, ActionQuery(**asked, limit=MAX_PAGE_ITEMS))
    results = await _search(view, Search(**asdict(query), makers=tuple(fact.copy_key for fact in facts)))
    for item in results.items:
        names = "source_instance_id", "harness", "session_id"
        item["made"] = [
            each for each in made.items if all(getattr(each, name) == item[name] for name in names)
        ]
    return results


async def _search(view: View, query: Search) -> Results:
    results = await _find_page(view, query)
    return await _find_page(view, query) if await is_outdated(view, results.items) else results


async def _find_page(view: View, query: Search) -> Results:
    terms = parse_terms(query.q)
    reads_text = terms or query.tool or query.file
    view = view.acting_as("read") if reads_text else view
    await refresh_for(view, query)
    if query.execution_id is not None:
        await view.refresh_runs()
    if not reads_text:
        return await (_list_with_costs if query.with_cost or query.sort == "cost" else _list)(view, query)
    if query.sort == "cost":
        raise Malformed("`sort=cost` goes with filters, but not with `q`, `tool` or `file`")
    filters = replace(query, q="", tool=None, file=None, cursor=None, limit=1)
    statements = view.built(_statements, filters)
    page, due = _Page(), get_running_loop().time() + PAGE_SECONDS
    try:
        async with asyncio.timeout(EMPTY_PAGE_SECONDS) as limit, view.hub.db.snapshot() as tx:
            finder = _Finder(view, await open_streams(view.hub, tx, view.tenant_id), terms, statements)
            page.unindexed = await finder.probe(query)
            await finder.fill(page, query, on_hit=partial(limit.reschedule, due))
    except TimeoutError:
        if not limit.expired():
            raise
        if page.position is None and not page.hits:
            # A cursor that has not moved would have its client ask for ever.
            raise Unavailable(
                f"the search got through no session in {EMPTY_PAGE_SECONDS:g} seconds; "
                "use fewer phrases, or try again"
            ) from None
    if terms:
        await view.log_read(*(version for version, _ in page.hits))
    items = [listed_header(version) | {"matches": matches} for version, matches in page.hits]
    return Results(items, page.position and write_cursor(page.position), page.unindexed)


async def _list(view: View, query: Search) -> Results:
    async with view.hub.db.read() as tx:
        rows = (await tx.execute(view.built(_listing, query))).all()
        unindexed = rows[0][-1] if rows else (await tx.execute(view.unindexed)).scalar_one()
    page = page_of([Listed._make(row[:-1]) for row in rows], query.limit)
    return Results(page.items, page.next_cursor, unindexed)


async def _list_with_costs(view: View, query: Search) -> Results:
    copies, by_cost = view.latest_versions, query.sort == "cost"
    spent = view.built(cost_of_session)
    listed = with_cost(
        listing(view, replace(query, cursor=None) if by_cost else query, conditions_of), copies, spent
    )
    if by_cost:
        listed = costliest_first(listed, spent, copies.c.key, query.cursor)
    unindexed = await view.refresh_charges()
    async with view.hub.db.read() as tx:
        rows = (await tx.execute(listed)).all()
    page = page_of([Listed._make(row[:-2]) for row in rows], query.limit)
    items = [item | cost_fields(row.cost, row.unpriced) for item, row in zip(page.items, rows, strict=False)]
    if by_cost and page.next_cursor:
        page.next_cursor = cost_cursor(rows[query.limit - 1].cost, rows[query.limit - 1].key)
    return Results(items, page.next_cursor, unindexed)


def _listing(view: View, query: Search) -> Select[Any]:
    unindexed = view.unindexed.correlate(None).scalar_subquery()
    return listing(view, query, conditions_of).add_columns(unindexed)


def _statements(view: View, query: Search) -> _Statements:
    listings = (candidates(view, query, among_ids=among_ids) for among_ids in (True, False))
    is_narrowed = query != Search(limit=query.limit) or not view.sees_all
    return _Statements(probe(view, is_narrowed=is_narrowed), *listings)


class _Finder:
    """One request's search, in one snapshot. The terms' clauses come first among its clauses."""

    def __init__(self, view: View, streams: Streams, terms: list[Term], statements: _Statements) -> None:
        self._view, self._streams, self._terms, self._statements = view, streams, terms, statements
        self._checker = Checker(view, streams)
        self._tx = streams.tx
        self._clauses: list[str] = []
        self._rare: dict[str, dict[int, list[Place]]] = {}
        self._common: list[str] = []

    async def probe(self, wanted: SearchQuery) -> int:
        """Look the clauses up. Gives the count of unindexed sessions."""
        hasher = Hasher(word_secret(self._streams.key))
        longest = (sorted(term.forms, key=len)[-_KEYS_PER_CLAUSE:] for term in self._terms)
        keys = [[hasher.word_key(form) for form in forms] for forms in longest]
        keys += [hasher.tool_keys(wanted.tool)] if wanted.tool else []
        keys += [hasher.path_keys(wanted.file)] if wanted.file else []
        self._clauses = ["{" + ",".join(map(str, clause)) + "}" for clause in keys]
        asked = {"clauses": self._clauses, "most": MOST_RARE_BLOCKS}
        found = (await self._tx.execute(self._statements.probe, asked)).all()
        for clause, row in zip(self._clauses, found, strict=True):
            if row.places is None:
                self._common.append(clause)
                continue
            self._rare[clause] = {}
            for reading_id, block in sorted(row.places):
                self._rare[clause].setdefault(reading_id, []).append(Place(reading_id, block))
        return int(found[0].unindexed)

    async def fill(self, page: _Page, wanted: SearchQuery, on_hit: Callable[[], None]) -> None:
        """`page` is right at every moment at which this can be cancelled."""
        start = _NEWEST if wanted.cursor is None else read_cursor(wanted.cursor, tuple[Time, Count])
        count, phrase_count = wanted.limit, sum(len(term.words) > 1 for term in self._terms)
        while candidates := await self._candidates(page.position or start, count + 1):
            scanned = accumulate(each.version.size_bytes * phrase_count for each in candidates[:count])
            group = candidates[: max(bisect(list(scanned), _MOST_SCANNED_BYTES), 1)]
            for candidate, matches in zip(group, await self._check(group), strict=True):
                version, is_last = candidate.version, candidate is candidates[-1]
                if matches is not None and not await self._is_repeat(version, page):
                    page.hits.append((version, matches))
                page.position = None if is_last else (version.last_activity_at, candidate.reading_id)
                if is_last or len(page.hits) == wanted.limit:
                    return
            if page.hits:
                on_hit()
            count = min(max(2 * len(group), _FEWEST_CANDIDATES), _MOST_CANDIDATES)
        page.position = None

    async def _is_repeat(self, version: Version, page: _Page) -> bool:
        """Whether the page has this session already, as a newer batch copy."""
        if not (keys := [hit.copy_key for hit, _ in page.hits if hit.session_key == version.session_key]):
            return False
        own, listed = self._view.copies.alias(), self._view.copies.alias()
        pair = own.c.key == version.copy_key, listed.c.key.in_(keys), stands_for(own, listed)
        return bool(await self._tx.scalar(select(exists().where(*pair))))

    async def _candidates(self, position: _Position, limit: int) -> Sequence[Candidate]:
        parameters = {"clauses": self._clauses, "common": self._common, "limit": limit}
        parameters |= {"before_at": position[0], "before_id": position[1]}
        statement = self._statements.among_all
        if self._rare:
            if not (ids := min((list(each) for each in self._rare.values()), key=len)):
                return []
            statement, parameters["ids"] = self._statements.among_ids, ids
        found = map(list, await self._tx.execute(statement, parameters))
        return [Candidate(Version(*row[:-5]), *row[-5:]) for row in found]

    async def _check(self, candidates: Sequence[Candidate]) -> list[list[Match] | None]:
        """The matches of each candidate, or None if its text lacks a term."""
        checks = [
            [
                self._check_of(candidate, term, clause)
                for term, clause in zip(self._terms, self._clauses, strict=False)
            ]
            if all(self._rare_places(candidate, clause) for clause in self._rare)
            else None
            for candidate in candidates
        ]
        # A phrase may cost a scan of the whole text, and the first that is absent spares the others.
        later = [index for index, term in enumerate(self._terms) if len(term.words) > 1][1:]
        first = [index for index in range(len(self._terms)) if index not in later]
        possible = [own for own in checks if own]
        for stage in (first, *([index] for index in later)):
            await self._checker.find_matches([own[index] for own in possible for index in stage])
            possible = [own for own in possible if all(own[index].match for index in stage)]
        return [
            None
            if own is None or not all(check.match for check in own)
            else [each.match for each in own if each.match]
            for own in checks
        ]

    def _rare_places(self, candidate: Candidate, clause: str) -> list[Place]:
        return [place for each in candidate.reading_ids for place in self._rare[clause].get(each, ())]

    def _check_of(self, candidate: Candidate, term: Term, clause: str) -> TermCheck:
        if clause in self._rare:
            return TermCheck(candidate, term, clause, self._rare_places(candidate, clause), is_complete=True)
        first = candidate.first_blocks[self._common.index(clause)]
        places = [] if first == ELSEWHERE else [Place(candidate.reading_id, first)]
        return TermCheck(candidate, term, clause, places, is_complete=False)
