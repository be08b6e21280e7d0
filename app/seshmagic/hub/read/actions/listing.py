"""Lists actions, and finds those that made a commit or a pull request."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta
from sqlalchemy import ARRAY, BigInteger, Select, any_, bindparam, func, literal, select, tuple_

from seshmagic.actions.git import SHA, pull_request_name
from seshmagic.filters import ActionQuery
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, fetch, is_any
from seshmagic.hub.core.queries import read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.facts import Names, Payload
from seshmagic.hub.derive.risk_rules import RiskRules
from seshmagic.hub.derive.sealing import fact_secret
from seshmagic.hub.read.actions.facts import (
    ORDER,
    StoredFact,
    action_of,
    chosen_ids,
    counted_facts,
    is_kind,
    refresh,
    select_stored,
)
from seshmagic.hub.read.view import View, facts
from seshmagic.protocol.actions import ActionPage
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Count

routes = Routes()

_FEW_READINGS = 1000
"""The facts of up to this many are all read and sorted. Of more, it is quicker to walk the newest facts."""

_Number = Annotated[int, Meta(ge=0, lt=2**31)]


def _is_its_commit(query: ActionQuery, payload: Payload) -> bool:
    """The index knows only how a SHA starts. Either may be the shorter."""
    asked, made = (query.commit or "").lower(), payload.reference or ""
    return asked.startswith(made) or made.startswith(asked)


@routes.get("/v1/actions", "metadata")
async def list_actions(view: View, query: ActionQuery) -> ActionPage:
    """Commands, risks, commits and pull requests, newest first. Their text needs the `read` scope."""
    return (await find_actions(view, query))[0]


async def find_actions(
    view: View, query: ActionQuery, *, with_text: bool = True
) -> tuple[ActionPage, list[StoredFact]]:
    unindexed = await refresh(view, query)
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        key, rules = await view.key(tx), await view.risk_rules(tx)
        hashes, few = _hashes(query, Names(fact_secret(key)), rules), await _few_readings(tx, view, query)
        page, unparsed_count = view.built(_statements, query, hashes, few is not None)
        found = await fetch(tx, StoredFact, page, {"few": few})
        version_ids, version = {fact.version_id for fact in found}, view.versions.c
        readable = await readable_versions(tx, view, version_ids) if with_text else set()
        is_latest = is_any(version.id, version_ids), version.id == version.latest_version
        latest = set(await tx.scalars(select(version.id).where(*is_latest)))
        unparsed = None if unparsed_count is None else await tx.scalar(unparsed_count, {"few": few})
    opened = [(fact, fact.payload(key)) for fact in found[: query.limit]]
    last = opened[-1][0] if len(found) > query.limit else None
    opened = [(fact, payload) for fact, payload in opened if _is_its_commit(query, payload)]
    items = [
        action_of(fact, payload, rules, with_text=fact.version_id in readable) for fact, payload in opened
    ]
    stored = [fact for fact, _ in opened]
    for fact, item in zip(stored, items, strict=True):
        item.is_latest_version = fact.version_id in latest
    await view.log_read(*(fact for fact, item in zip(stored, items, strict=True) if item.text or item.error))
    cursor = last and write_cursor((last.at_ms, last.reading_id, last.number))
    return ActionPage(items, cursor, unindexed, unparsed), stored


async def _few_readings(tx: Tx, view: View, query: ActionQuery) -> Sequence[int] | None:
    """The ids of the chosen readings, unless there are many."""
    if (chosen := view.built(chosen_ids, query)) is None:
        return None
    ids = (await tx.scalars(chosen.limit(_FEW_READINGS + 1))).all()
    return ids if len(ids) <= _FEW_READINGS else None


async def readable_versions(tx: Tx, view: View, version_ids: set[int]) -> set[int]:
    """A token may read the text of fewer sources than it sees."""
    if (reader := view.also_as("read")) is None:
        return set()
    if reader.reach == view.reach:
        return version_ids
    return set(
        await tx.scalars(select(reader.versions.c.id).where(is_any(reader.versions.c.id, version_ids)))
    )


class _Hashes(NamedTuple):
    """Those of the rules whose risks are shown, and of what the query names."""

    rules: tuple[int, ...]
    tool: int | None
    commit: int | None
    pull_request: int | None


def _hashes(query: ActionQuery, names: Names, rules: RiskRules) -> _Hashes:
    if query.rule is not None and query.rule not in rules.by_name:
        raise Malformed("there is no such rule; `seshmagic rules list` shows them")
    if query.commit is not None and not SHA.fullmatch(query.commit.lower()):
        raise Malformed("`commit` must be a SHA, or at least its first 7 digits")
    pull_request = pull_request_name(query.pull_request or "")
    if query.pull_request is not None and not pull_request:
        raise Malformed("`pull_request` must be an address, such as https://github.com/acme/shop/pull/17")
    shown = (
        name
        for name, rule in rules.by_name.items()
        if rule.is_enabled and query.rule in (None, name) and query.severity in (None, rule.severity)
    )
    return _Hashes(
        tuple(map(names.of, shown)),
        names.of(query.tool) if query.tool else None,
        names.of_commit(query.commit.lower()) if query.commit else None,
        names.of(pull_request) if pull_request else None,
    )


def _statements(
    view: View, query: ActionQuery, hashes: _Hashes, has_few: bool
) -> tuple[Select[Any], Select[int] | None]:
    """The page with one more row, and the count of unparsed commands where they could matter."""
    # A planner that saw the ids would expect to meet their facts soon, and walk all newer ones.
    few = func.array(select(func.unnest(bindparam("few", type_=ARRAY(BigInteger)))).scalar_subquery())
    of_few = facts.c.reading_id == any_(few) if has_few else None
    conditions = [
        is_kind(query.kind) if query.kind else ~is_kind("tool_call"),
        ~is_kind("risk") | is_any(facts.c.name, hashes.rules),
    ]
    if query.made:
        conditions.append(is_kind("commit", "pull_request"))
    if query.rule or query.severity:
        conditions += [is_kind("risk"), is_any(facts.c.name, hashes.rules)]
    if hashes.commit is not None:
        conditions += [is_kind("commit"), facts.c.name == hashes.commit]
    if hashes.pull_request is not None:
        conditions += [is_kind("pull_request"), facts.c.name == hashes.pull_request]
    equal = {"outcome": query.outcome, "permission": query.permission, "tool": hashes.tool}
    conditions += [facts.c[column] == value for column, value in equal.items() if value is not None]
    if query.cursor is not None:
        position, order = read_cursor(query.cursor, tuple[Count, Count, _Number]), facts.c[ORDER]
        bounds = [literal(value, column.type) for value, column in zip(position, order, strict=True)]
        conditions += [facts.c.at_ms <= bounds[0], tuple_(*order) < tuple_(*bounds)]
    counted = counted_facts(view, query, *conditions, of_chosen=of_few, in_order=True)
    page = select_stored(view, counted.limit(query.limit + 1))
    if (
        query.cursor
        or query.made
        or query.commit
        or query.pull_request
        or query.kind not in (None, "command", "risk")
    ):
        return page, None
    return page, select(func.count()).select_from(
        counted_facts(view, query, ~facts.c.is_parsed, of_chosen=of_few).subquery()
    )
