"""Finds sessions by their words, tools, edited files and envelopes."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import Any, NamedTuple

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import Row, Select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.access.keys import Key
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.http.queries import Time, read_cursor, write_cursor
from seshmagic.hub.indexing.sealing import word_secret
from seshmagic.hub.indexing.service import count_unindexed
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.search import store
from seshmagic.hub.search.checking import TermCheck, find_matches
from seshmagic.hub.search.filters import SearchQuery, conditions_of
from seshmagic.hub.search.hashing import Hasher
from seshmagic.hub.search.terms import Term, parse_terms
from seshmagic.hub.transcripts.envelopes import stored_header
from seshmagic.hub.transcripts.listing import listing, page_of
from seshmagic.protocol.ids import Count
from seshmagic.protocol.search import Match

PAGE_SECONDS = 10.0
"""After this long a page is cut short, and its cursor says where to go on."""
_FEWEST_CANDIDATES = 16
_MOST_CANDIDATES = 256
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


# Building them takes longer than running them.
_statements: LRUCache[tuple[Any, ...], _Statements] = LRUCache(256)
_listings: LRUCache[tuple[Any, ...], Select[Any]] = LRUCache(256)


async def search(hub: Hub, caller: Caller, wanted: SearchQuery) -> Results:
    """Most recently active first."""
    terms = parse_terms(wanted.q)
    if wanted.execution_id is not None:
        await refresh_run_list(hub, caller.tenant_id)
    if not (terms or wanted.tool or wanted.file):
        return await _list(hub, caller, wanted)
    caller = caller.token.acting_as(("read",))
    async with hub.db.snapshot() as tx:
        finder = _Finder(
            hub, tx, await hub.keyring.of(tx, caller.tenant_id), terms, _statements_of(caller, wanted)
        )
        unindexed = await finder.probe(wanted)
        hits, position = await finder.page(wanted)
    if terms:
        await hub.read_log.record(caller, *(version for version, _ in hits))
    items = [
        stored_header(version) | {"session_id": version.fork_id or version.session_id, "matches": matches}
        for version, matches in hits
    ]
    return Results(items, position and write_cursor(position), unindexed)


async def _list(hub: Hub, caller: Caller, wanted: SearchQuery) -> Results:
    if (query := _listings.get(request := (caller, astuple(wanted)))) is None:
        counted = count_unindexed(caller).correlate(None).scalar_subquery().label("unindexed")
        query = _listings[request] = listing(caller, wanted, conditions_of).add_columns(counted)
    async with hub.db.read() as tx:
        rows = (await tx.execute(query)).all()
        unindexed = rows[0].unindexed if rows else (await tx.execute(count_unindexed(caller))).scalar_one()
    page = page_of(rows, wanted.limit)
    return Results(page.items, page.next_cursor, unindexed)


def _statements_of(caller: Caller, wanted: SearchQuery) -> _Statements:
    filters = replace(wanted, q="", tool=None, file=None, cursor=None, limit=1)
    shape = caller.tenant_id, *caller.grants, astuple(filters)
    if shape not in _statements:
        listings = (store.candidates(caller, filters, among_ids=among_ids) for among_ids in (True, False))
        _statements[shape] = _Statements(store.probe(caller), *listings)
    return _statements[shape]


class _Finder:
    """One request's search, in one snapshot. The terms' clauses come first among its clauses."""

    def __init__(self, hub: Hub, tx: Tx, key: Key, terms: list[Term], statements: _Statements) -> None:
        self._hub, self._tx, self._key, self._terms, self._statements = hub, tx, key, terms, statements
        self._clauses: list[str] = []
        self._rare: dict[str, defaultdict[int, list[int]]] = {}
        self._common: list[str] = []

    async def probe(self, wanted: SearchQuery) -> int:
        """Look the clauses up. Gives the count of unindexed sessions."""
        hasher = Hasher(word_secret(self._key))
        longest = (sorted(term.forms, key=len)[-_KEYS_PER_CLAUSE:] for term in self._terms)
        keys = [[hasher.word_key(form) for form in forms] for forms in longest]
        keys += [hasher.tool_keys(wanted.tool)] if wanted.tool else []
        keys += [hasher.path_keys(wanted.file)] if wanted.file else []
        self._clauses = ["{" + ",".join(map(str, clause)) + "}" for clause in keys]
        asked = {"clauses": self._clauses, "most": store.MOST_RARE_BLOCKS}
        found = (await self._tx.execute(self._statements.probe, asked)).all()
        for clause, row in zip(self._clauses, found, strict=True):
            if row.places is None:
                self._common.append(clause)
                continue
            self._rare[clause] = defaultdict(list)
            for reading_id, block in sorted(row.places):
                self._rare[clause][reading_id].append(block)
        return int(found[0].unindexed)

    async def page(self, wanted: SearchQuery) -> tuple[list[tuple[Row[Any], list[Match]]], _Position | None]:
        position: _Position = (
            _NEWEST if wanted.cursor is None else read_cursor(wanted.cursor, tuple[Time, Count])
        )
        hits: list[tuple[Row[Any], list[Match]]] = []
        deadline, count = monotonic() + PAGE_SECONDS, wanted.limit
        while candidates := await self._candidates(position, count + 1):
            checked = await self._check(candidates[:count])
            for index, (version, matches) in enumerate(zip(candidates, checked, strict=False), 1):
                position = version.last_activity_at, version.reading_id
                if matches is not None and not _is_repeat(version, hits):
                    hits.append((version, matches))
                if len(hits) == wanted.limit:
                    return hits, position if index < len(candidates) else None
            if len(candidates) <= count:
                break
            if monotonic() > deadline:
                return hits, position
            count = min(max(2 * count, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
        return hits, None

    async def _candidates(self, position: _Position, limit: int) -> Sequence[Row[Any]]:
        parameters = {"clauses": self._clauses, "common": self._common, "limit": limit}
        parameters |= {"before_at": position[0], "before_id": position[1]}
        if not self._rare:
            return (await self._tx.execute(self._statements.among_all, parameters)).all()
        if ids := list(set.intersection(*map(set, self._rare.values()))):
            return (await self._tx.execute(self._statements.among_ids, parameters | {"ids": ids})).all()
        return []

    async def _check(self, candidates: Sequence[Row[Any]]) -> list[list[Match] | None]:
        """The matches of each candidate, or None if its text lacks a term."""
        checks = [
            [
                self._check_of(version, term, clause)
                for term, clause in zip(self._terms, self._clauses, strict=False)
            ]
            for version in candidates
        ]
        await find_matches(
            self._hub, self._tx, self._key, [check for of_version in checks for check in of_version]
        )
        found = ([check.match for check in of_version if check.match] for of_version in checks)
        return [matches if len(matches) == len(self._terms) else None for matches in found]

    def _check_of(self, version: Row[Any], term: Term, clause: str) -> TermCheck:
        if clause in self._rare:
            return TermCheck(version, term, clause, self._rare[clause][version.reading_id], is_complete=True)
        return TermCheck(
            version, term, clause, [version.first_blocks[self._common.index(clause)]], is_complete=False
        )


def _is_repeat(version: Row[Any], hits: list[tuple[Row[Any], list[Match]]]) -> bool:
    """Whether the page has this session already, as a newer batch copy."""
    session = version.fork_id or version.session_id, version.harness
    return any(
        hit.source is None and (hit.fork_id or hit.session_id, hit.harness) == session for hit, _ in hits
    )
