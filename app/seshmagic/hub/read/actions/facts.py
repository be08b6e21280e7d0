"""Selects facts, each once among its copies, and opens them."""

from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    FromClause,
    Select,
    and_,
    bindparam,
    case,
    exists,
    func,
    literal,
    select,
    true,
    tuple_,
)

from seshmagic.actions.git import commit_url
from seshmagic.filters import FactFilter, OfSources, Window
from seshmagic.hub.catalog.copies import first_sent_until
from seshmagic.hub.catalog.model import decode_header
from seshmagic.hub.core.database import UNKNOWN_LIMIT, select_as
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.derive.facts import Payload
from seshmagic.hub.derive.risk_rules import RiskRules
from seshmagic.hub.derive.sealing import open_payload
from seshmagic.hub.derive.shares import stream_read
from seshmagic.hub.read.filtering import among, chosen_sessions, of_sources
from seshmagic.hub.read.view import View, deliveries, facts, links, shares
from seshmagic.inventory.shares import Period
from seshmagic.protocol.actions import Action, ActionKind, CallOutcome, Permission
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.units import from_ms, in_ms

ORDER = "at_ms", "reading_id", "number"
_OF_READING = (
    "version_id",
    "copy_key",
    "session_key",
    "harness",
    "source",
    "is_batch",
    "is_latest",
    "started_at",
    "last_activity_at",
    "workflow_id",
)


def chosen_readings(view: View, wanted: FactFilter) -> list[ColumnElement[bool]]:
    readings = view.readings
    conditions = chosen_sessions(view, wanted, readings)
    if wanted.session_id is not None:
        copies, key = view.copies.alias(), session_key(view.tenant_id, wanted.session_id)
        conditions.append(readings.c.copy_key.in_(select(copies.c.key).where(copies.c.session_key == key)))
    if wanted.execution_id is not None:
        conditions.append(
            _runs_sharing(view, readings).where(view.runs.c.execution_id == wanted.execution_id).exists()
        )
    return conditions


def chosen_ids(view: View, wanted: FactFilter) -> Select[int] | None:
    """Those of the readings that the filter and the token keep, or None if they keep all."""
    narrowing = chosen_readings(view, wanted)
    return select(view.readings.c.id).where(*narrowing) if narrowing or not view.sees_all else None


def counted_facts(
    view: View,
    wanted: FactFilter,
    *conditions: ColumnElement[bool],
    of_chosen: ColumnElement[bool] | None = None,
    in_order: bool = False,
) -> Select[Any]:
    """The view's `facts`, each once among its copies. If `in_order`, the newest come first.

    A caller that has already found the chosen readings gives `of_chosen`, which keeps their facts.
    """
    found = select(facts).where(
        facts.c.tenant_id == view.tenant_id, in_period(wanted, facts.c.at_ms), *conditions
    )
    if of_chosen is not None:
        found = found.where(of_chosen)
    elif (ids := chosen_ids(view, wanted)) is not None:
        # `IS TRUE` keeps this a test of each fact, so that `conditions` choose the index.
        is_chosen = ids.where(view.readings.c.id == facts.c.reading_id).correlate(facts).exists()
        found = found.where(is_chosen.is_(true()))
    if in_order:
        found = found.order_by(*(column.desc() for column in facts.c[ORDER])).limit(UNKNOWN_LIMIT)
    # The levels stay apart, so that copies are looked for only until a page is full.
    listed = found.offset(0).subquery()
    reading = _look_up(view.readings, "id", listed.c.reading_id)
    each = select(listed, *reading.c[_OF_READING]).join_from(listed, reading, true()).subquery()
    counted = select(each).where(~_is_outranked(view, each, wanted))
    if wanted.execution_id is not None:
        counted = counted.where(_run_of(view, each) == wanted.execution_id)
    if wanted.workflow_id:
        workflow = func.coalesce(_run_of(view, each, "workflow_id"), each.c.workflow_id)
        counted = counted.where(among(workflow, wanted.workflow_id))
    return counted.order_by(*(column.desc() for column in each.c[ORDER] if in_order))


def in_period(wanted: Window, at_ms: ColumnElement[Any]) -> ColumnElement[bool]:
    return overlaps(wanted, at_ms, at_ms)


def overlaps(
    wanted: Window, first_ms: ColumnElement[Any], last_ms: ColumnElement[Any]
) -> ColumnElement[bool]:
    return and_(
        last_ms >= literal(in_ms(wanted.since), BigInteger) if wanted.since else true(),
        first_ms < literal(in_ms(wanted.until), BigInteger) if wanted.until else true(),
    )


async def refresh(view: View, wanted: FactFilter) -> int:
    """Gives the count of sessions that are not in the answer yet."""
    if wanted.session_id is not None:
        await view.index([wanted.session_id])
    if wanted.execution_id is not None:
        await view.refresh_run_charges()  # That notes which source delivered each request first.
    await view.refresh_runs()
    return await view.index_backlog()


def is_kind(*kinds: ActionKind) -> ColumnElement[bool]:
    """Spelt out in the statement, since PostgreSQL cannot match a parameter to a partial index."""
    return facts.c.kind.in_([literal(kind, literal_execute=True) for kind in kinds])


def _look_up(relation: FromClause, column: str, value: ColumnElement[Any]) -> FromClause:
    """One index probe a row. Just after a load, a plain join is planned as a scan for each row."""
    own = relation.alias()
    return select(own).where(own.c[column] == value).correlate_except(own).offset(0).lateral()


def _claimed_ms(fact: FromClause) -> ColumnElement[int]:
    return func.coalesce(fact.c.claimed_ms, fact.c.at_ms)


def _rank(fact: FromClause, reading: FromClause) -> ColumnElement[Any]:
    """Among one source's copies, an original comes before its forks."""
    has_parent = exists().where(
        links.c.reading_id == fact.c.reading_id, links.c.child_key == reading.c.session_key
    )
    return tuple_(
        has_parent.correlate_except(links),
        fact.c.outcome.is_(None),
        reading.c.is_batch,
        ~reading.c.is_latest,
        reading.c.started_at,
        first_sent_until(reading.c.copy_key),
        reading.c.copy_key,
        *fact.c["reading_id", "number"],
    )


def _rank_of_source(view: View, key: ColumnElement[Any], source: ColumnElement[Any]) -> ColumnElement[Any]:
    """As for the request that made the call: the source that delivered it first, and nobody's upload last.

    Where no request is noted, the first version of each copy decides.
    """
    held = _look_up(facts, "key", key)
    holder = _look_up(view.readings, "id", held.c.reading_id)
    noted = (
        select(deliveries.c.version_id)
        .where(deliveries.c.copy_key == holder.c.copy_key, deliveries.c.claimed_ms <= _claimed_ms(held))
        .order_by(deliveries.c.claimed_ms.desc(), deliveries.c.version_id.desc())
        .correlate_except(deliveries)
    )
    versions = view.versions.alias()
    oldest = (
        select(func.min(versions.c.id))
        .where(versions.c.copy_key == holder.c.copy_key)
        .correlate_except(versions)
    )
    delivered = func.coalesce(noted.limit(1).scalar_subquery(), oldest.scalar_subquery())
    holders = held.join(holder, holder.c.source == source)
    first = select(func.min(delivered)).select_from(holders).correlate_except(holders)
    return tuple_(source.is_(None), first.scalar_subquery())


def _is_outranked(view: View, fact: FromClause, whose: OfSources) -> ColumnElement[bool]:
    """`fact` also has the columns of its reading. Only copies of the chosen sources and people compete."""
    twin = _look_up(facts, "key", fact.c.key)
    reading = _look_up(view.readings, "id", twin.c.reading_id)
    comes_first = case(
        (reading.c.source.is_not_distinct_from(fact.c.source), _rank(twin, reading) < _rank(fact, fact)),
        else_=_rank_of_source(view, fact.c.key, reading.c.source)
        < _rank_of_source(view, fact.c.key, fact.c.source),
    )
    is_other = tuple_(*twin.c["reading_id", "number"]) != tuple_(*fact.c["reading_id", "number"])
    rivals = select(twin.c.number).join_from(twin, reading, is_other).correlate(fact)
    return rivals.where(of_sources(view, whose, reading.c.source), comes_first).offset(0).exists()


def _runs_sharing(view: View, reading: FromClause) -> Select[Any]:
    return (
        select(view.runs.c.key)
        .join_from(shares, view.runs, view.runs.c.key == shares.c.run_key)
        .where(shares.c.copy_key == reading.c.copy_key)
        .correlate_except(shares, view.runs)
    )


def is_all_of_workflows(view: View, names: tuple[str, ...]) -> ColumnElement[bool]:
    """A condition on `view.readings`. If it holds, each of a reading's facts is of one of these workflows."""
    held = _runs_sharing(view, view.readings)
    has_other = held.where(among(view.runs.c.workflow_id, names).is_not(true())).exists()
    is_one_run = held.where(tuple_(shares.c.start_ms, shares.c.end_ms) == Period()).exists()
    return ~has_other & (is_one_run | among(view.readings.c.workflow_id, names)).is_(true())


def _run_of(view: View, fact: FromClause, column: str = "execution_id") -> ColumnElement[Any]:
    """`Division.run_of`, in SQL. `fact` also has the columns of its reading."""
    in_share = _claimed_ms(fact).between(shares.c.start_ms, shares.c.end_ms)
    in_growth = (
        (shares.c.start <= fact.c.start)
        & (fact.c.start < shares.c.stop)
        & (shares.c.stream_id == stream_read(fact.c.version_id))
    )
    run_key = (
        select(shares.c.run_key)
        .where(shares.c.copy_key == fact.c.copy_key, in_share | in_growth)
        .order_by(shares.c.stream_id.nulls_last())
        .limit(1)
        .correlate_except(shares)
    )
    runs = view.runs
    return (
        select(runs.c[column])
        .where(runs.c.key == run_key.scalar_subquery())
        .correlate_except(runs)
        .scalar_subquery()
    )


class StoredFact(NamedTuple):
    reading_id: int
    number: int
    at_ms: int
    claimed_ms: int | None
    key: int
    kind: ActionKind
    outcome: CallOutcome | None
    permission: Permission | None
    duration_ms: int | None
    is_parsed: bool
    sealed: bytes
    execution_id: str | None
    # The rest are its version's.
    version_id: int
    copy_key: UUID
    sealed_for: UUID
    content_hash: bytes
    header: bytes
    source: str | None
    harness: str
    session_id: str
    sent_id: str | None

    def payload(self, key: Key) -> Payload:
        return open_payload(key, self.sealed_for, self.sealed)


def select_stored(view: View, chosen: Select[Any]) -> Select[Any]:
    """The `StoredFact`s of `chosen`, which has the columns that `counted_facts` gives. Newest first."""
    rows = chosen.subquery()
    version = _look_up(view.versions, "id", rows.c.version_id)
    run = select(_run_of(view, rows).label("execution_id")).correlate(rows).lateral()
    found = select_as(StoredFact, rows, run, version).select_from(
        rows.join(version, true()).join(run, true())
    )
    return found.order_by(*(column.desc() for column in rows.c[ORDER]))


def select_placed(view: View) -> Select[Any]:
    """The `StoredFact`s that the parameters `reading_ids` and `numbers` name."""
    arrays = (bindparam(name, type_=ARRAY(BigInteger)) for name in ("reading_ids", "numbers"))
    places = func.unnest(*arrays).table_valued("reading_id", "number").render_derived()
    is_placed = facts.c.reading_id == places.c.reading_id, facts.c.number == places.c.number
    fact = select(facts).where(*is_placed).correlate(places).offset(0).lateral()
    reading = _look_up(view.readings, "id", fact.c.reading_id)
    placed = places.join(fact, true()).join(reading, true())
    return select_stored(view, select(fact, *reading.c[_OF_READING]).select_from(placed))


def action_of(fact: StoredFact, payload: Payload, rules: RiskRules, *, with_text: bool) -> Action:
    rule = rules.by_name.get(payload.rule or "")
    action = Action(
        id=fact.key.to_bytes(8, signed=True).hex(),
        kind=fact.kind,
        harness=fact.harness,
        session_id=fact.session_id,
        source_instance_id=fact.source,
        content_hash=format_hash(fact.content_hash),
        event_id=payload.event_id,
        execution_id=fact.execution_id,
        at=from_ms(fact.at_ms),
        tool=payload.tool,
        outcome=fact.outcome,
        permission=fact.permission,
        duration_ms=fact.duration_ms,
        rule=payload.rule,
        severity=rule.severity if rule else None,
        is_parsed=fact.is_parsed,
    )
    if with_text:
        action.text, action.error, action.branch = payload.text, payload.error, payload.branch
    if fact.kind == "pull_request":
        action.url = payload.reference
    elif payload.reference:
        metadata = None if payload.is_elsewhere else decode_header(fact.header).metadata
        action.sha, action.url = (
            payload.reference,
            commit_url(metadata.git_remote if metadata else None, payload.reference),
        )
    return action
