"""The rows of each kind of export, as they are now. They are worked out by the part: a copy, or a run."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    Text,
    case,
    cast,
    exists,
    func,
    literal,
    literal_column,
    null,
    select,
    true,
    union,
)
from sqlalchemy.dialects.postgresql import JSONB, aggregate_order_by

from seshmagic.filters import ExportQuery, FactFilter, Filter, RunFilter
from seshmagic.hub.catalog.copies import stands_for
from seshmagic.hub.core.database import Tx, fetch, is_any
from seshmagic.hub.derive.charges import CLAIMED_MS, COUNTERS, MOMENT_MS, PROXY, READINGS, find_readings
from seshmagic.hub.derive.facts import Names
from seshmagic.hub.derive.sealing import fact_secret
from seshmagic.hub.derive.shares import stored_divisions
from seshmagic.hub.read.actions.facts import (
    StoredFact,
    action_of,
    counted_facts,
    in_period,
    is_kind,
    select_stored,
)
from seshmagic.hub.read.actions.listing import readable_versions
from seshmagic.hub.read.costs import cost_fields, cost_of_run, cost_of_session
from seshmagic.hub.read.filtering import active_in, among, chosen_sessions
from seshmagic.hub.read.runs import run_conditions
from seshmagic.hub.read.usage.charges import charges_of, with_rivals
from seshmagic.hub.read.view import View, copy_totals, counted_calls, facts, requests
from seshmagic.inventory.shares import Division
from seshmagic.pricing import dollars
from seshmagic.protocol.exports import (
    ActionRow,
    CallRow,
    ExportKind,
    RequestRow,
    Row,
    RunRow,
    SessionRow,
)
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.units import from_ms


class Slice(NamedTuple):
    """The rows of these parts whose keys are from `low` to `high`, which is included."""

    parts: Sequence[UUID]
    low: int
    high: int


class Found(NamedTuple):
    """`key` is a hash that names the row within its part. `text_of` is the fact whose text the row holds."""

    part: UUID
    key: int
    row: Row
    text_of: StoredFact | None = None


class Exporter(NamedTuple):
    parts: Callable[[View, ExportQuery], Select[Any]]
    """The `key`, `names` and `size` of each, and a `stamp` that changes whenever its rows may have."""
    rows: Callable[[Tx, View, ExportQuery, Slice], Awaitable[list[Found]]]


def _parts(table: FromClause, size: ColumnElement[Any], *stamp: ColumnElement[Any]) -> Select[Any]:
    ids = {
        "execution_id": table.c.get("execution_id"),
        "harness": table.c.get("harness"),
        "session_id": table.c.get("session_id"),
    }
    ids["source_instance_id"] = table.c.source if "source" in table.c else table.c.source_instance_id
    names = func.jsonb_build_object(
        *(each for pair in ids.items() if pair[1] is not None for each in pair), type_=JSONB
    )
    stamped = func.concat_ws(" ", *table.c, *stamp)
    return select(table.c.key, names.label("names"), size.label("size"), stamped.label("stamp"))


def _added_up(copies: FromClause) -> ColumnElement[Any]:
    """The transaction that last added a copy up, as after each change of its text, rivals, runs or prices."""
    of_copy = copy_totals.c.copy_key == copies.c.key
    return (
        select(literal_column("copy_totals.xmin")).select_from(copy_totals).where(of_copy).scalar_subquery()
    )


def _as(shape: Any, wanted: ExportQuery) -> Any:
    return shape(**{name: getattr(wanted, name) for name in Filter.__struct_fields__} | {"cursor": None})


def _team_of(view: View, source: ColumnElement[Any]) -> ColumnElement[Any]:
    return (
        select(view.assignments.c.team)
        .where(view.assignments.c.name == source)
        .scalar_subquery()
        .label("team")
    )


def _own_fields(shape: type[Row], row: Any) -> dict[str, Any]:
    return {name: getattr(row, name) for name in shape.__struct_fields__[2:] if hasattr(row, name)}


def _run_parts(view: View, wanted: ExportQuery) -> Select[Any]:
    spent = cost_of_run(view)
    found = _parts(view.runs, literal(1), *spent.c).join_from(view.runs, spent, true())
    return found.where(*run_conditions(view, _as(RunFilter, wanted)))


async def _runs(tx: Tx, view: View, _: ExportQuery, chosen: Slice) -> list[Found]:
    runs, spent = view.runs, cost_of_run(view)
    listed = select(runs, spent, _team_of(view, runs.c.source_instance_id)).join_from(runs, spent, true())
    return [
        Found(row.key, 0, RunRow(**_own_fields(RunRow, row), **cost_fields(row.cost, row.unpriced)))
        for row in await tx.execute(listed.where(is_any(runs.c.key, chosen.parts)))
    ]


def _session_parts(view: View, wanted: ExportQuery) -> Select[Any]:
    """As in the list, a batch upload that another copy stands for is left out."""

    def conditions(table: FromClause) -> list[ColumnElement[bool]]:
        return [
            *chosen_sessions(view, wanted, table),
            active_in(wanted, table.c.started_at, table.c.last_activity_at),
        ]

    copies, twins = view.copies, view.copies.alias()
    has_twin = exists().where(stands_for(twins, copies), *conditions(twins))
    return _parts(copies, literal(1), _added_up(copies)).where(
        ~copies.c.is_batch | ~has_twin, *conditions(copies)
    )


async def _sessions(tx: Tx, view: View, _: ExportQuery, chosen: Slice) -> list[Found]:
    latest, spent = view.latest_versions, cost_of_session(view)
    listed = select(latest, spent, _team_of(view, latest.c.source)).join_from(latest, spent, true())
    found = []
    for row in await tx.execute(listed.where(is_any(latest.c.key, chosen.parts))):
        fields = _own_fields(SessionRow, row)
        fields["content_hash"] = format_hash(row.content_hash)
        found.append(Found(row.key, 0, SessionRow(**fields, **cost_fields(row.cost, row.unpriced))))
    return found


def _request_parts(view: View, wanted: ExportQuery) -> Select[Any]:
    copies = view.charged_copies
    of_reading = (
        select(func.count())
        .where(requests.c.reading_id == READINGS.c.id)
        .correlate(READINGS)
        .scalar_subquery()
    )
    size = select(func.sum(of_reading)).where(READINGS.c.copy_key == copies.c.key).scalar_subquery()
    return _parts(copies, size, _added_up(copies)).where(*chosen_sessions(view, wanted, copies))


async def _requests(tx: Tx, view: View, wanted: ExportQuery, chosen: Slice) -> list[Found]:
    copies = view.charged_copies
    sessions = await tx.scalars(select(copies.c.session_key).where(is_any(copies.c.key, chosen.parts)))
    own = await find_readings(tx, copies, READINGS.c.is_counted, is_any(copies.c.session_key, sessions))
    key = func.hashtextextended(func.encode(requests.c.key, "hex"), 0, type_=facts.c.key.type)
    kept = (
        key.between(chosen.low, chosen.high)
        & in_period(wanted, MOMENT_MS)
        & among(requests.c.model, wanted.model)
    )
    label = func.jsonb_build_array(key, CLAIMED_MS, requests.c.start, MOMENT_MS, type_=JSONB)
    charges = await charges_of(tx, view, await with_rivals(tx, view, own), label, kept)
    divisions = await stored_divisions(tx, {each.session_key for each in own})
    named = is_any(view.runs.c.key, {part.run for each in divisions.values() for part in each.parts})
    listed = select(*view.runs.c["key", "execution_id", "workflow_id"]).where(named)
    runs = {run_key: names for run_key, *names in await tx.execute(listed)}
    labelled = select(copies.c.key, copies.c.workflow_id).where(is_any(copies.c.key, chosen.parts))
    workflow_of_copy = dict((await tx.execute(labelled)).all())
    exported = {each.reading_id: each for each in own if each.copy_key in chosen.parts}

    def found() -> Iterator[Found]:
        for charge in charges:
            if (reading := exported.get(charge.reading_id)) is None:
                continue
            part = reading.copy_key
            row_key, first_ms, offset, at_ms = charge.label
            run_key = divisions.get(part, Division()).of_stream(reading.stream_id).run_of(first_ms, offset)
            execution_id, workflow_id = runs.get(run_key, (None, None))
            if wanted.workflow_id and (workflow_id or workflow_of_copy.get(part)) not in wanted.workflow_id:
                continue
            # The size of a context is not something spent, and must not add up with the rest.
            counters = (
                {} if charge.accounting == PROXY else {name: getattr(charge, name) for name in COUNTERS}
            )
            row = RequestRow(
                execution_id=execution_id,
                at=None if at_ms is None else from_ms(at_ms),
                model=charge.model,
                accounting=charge.accounting,
                estimated_cost_usd=None if charge.cost is None else dollars(int(charge.cost)),
                **counters,
            )
            yield Found(part, row_key, row)

    return list(found())


def _call_parts(view: View, wanted: ExportQuery) -> Select[Any]:
    """A copy that shares a call with another is always worked out again, since either may count."""
    copies, readings, noted = view.copies, view.readings, counted_calls.c
    overlaps = noted.overlapping != literal_column("'{}'")
    shared = union(
        select(noted.reading_id).where(overlaps), select(func.unnest(noted.overlapping)).where(overlaps)
    )
    always = case((readings.c.id.in_(shared), cast(func.now(), Text)), else_=null())
    state = func.concat_ws(" ", *readings.c["id", "version_id", "extracted_by"], always)
    of_copy = readings.c.copy_key == copies.c.key, readings.c.is_counted
    states = (
        select(func.array_agg(aggregate_order_by(state, readings.c.id))).where(*of_copy).scalar_subquery()
    )
    last = (
        select(func.max(facts.c.number))
        .where(facts.c.reading_id == readings.c.id)
        .correlate(readings)
        .scalar_subquery()
    )
    size = select(func.sum(last)).where(*of_copy).scalar_subquery()
    return _parts(copies, size, _added_up(copies), states).where(*chosen_sessions(view, wanted, copies))


async def _calls(kind: ExportKind, tx: Tx, view: View, wanted: ExportQuery, chosen: Slice) -> list[Found]:
    key, rules = await view.key(tx), await view.risk_rules(tx)
    names = Names(fact_secret(key))
    shown = is_any(facts.c.name, [names.of(name) for name, rule in rules.by_name.items() if rule.is_enabled])
    of_kind = (
        is_kind("command", "tool_call")
        if kind == "tools"
        else ~is_kind("tool_call") & (~is_kind("risk") | shown)
    )
    reading_ids = await tx.scalars(
        select(view.readings.c.id).where(is_any(view.readings.c.copy_key, chosen.parts))
    )
    within = is_any(facts.c.reading_id, reading_ids), facts.c.key.between(chosen.low, chosen.high)
    stored = await fetch(
        tx, StoredFact, select_stored(view, counted_facts(view, _as(FactFilter, wanted), of_kind, *within))
    )
    readable = await readable_versions(tx, view, {fact.version_id for fact in stored})
    found, shape = [], CallRow if kind == "tools" else ActionRow
    for fact in reversed(stored):
        action = action_of(fact, fact.payload(key), rules, with_text=fact.version_id in readable)
        row = shape(action_id=action.id, **_own_fields(shape, action))
        found.append(
            Found(
                fact.copy_key, fact.key, row, fact if action.text or action.error or action.branch else None
            )
        )
    return found


EXPORTERS: dict[ExportKind, Exporter] = {
    "sessions": Exporter(_session_parts, _sessions),
    "runs": Exporter(_run_parts, _runs),
    "requests": Exporter(_request_parts, _requests),
    "tools": Exporter(_call_parts, partial(_calls, "tools")),
    "actions": Exporter(_call_parts, partial(_calls, "actions")),
}
