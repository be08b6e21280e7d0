"""Compares what is wrong now with what an alert knows of, and writes a notice of each new condition.

Findings are worked out when they are asked for, and some arise only because time passes. So no write could
announce them all, and alerts look instead.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
from sqlalchemy import (
    Row,
    Select,
    Text,
    Uuid,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from seshmagic.actions.extraction import EXTRACTOR_VERSION
from seshmagic.filters import FactFilter, ReportQuery
from seshmagic.hub.admin.alerts.slow_clocks import Recent, find_recent
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, is_any
from seshmagic.hub.core.schema import alert_conditions, alerts, risk_rules
from seshmagic.hub.derive.charges import column_in_ms
from seshmagic.hub.derive.facts import Names
from seshmagic.hub.derive.sealing import fact_secret
from seshmagic.hub.read.actions.facts import (
    StoredFact,
    action_of,
    counted_facts,
    in_period,
    is_kind,
    select_stored,
)
from seshmagic.hub.read.report.scope import ReportScope
from seshmagic.hub.read.report.service import CHECKS, finding_of, select_findings
from seshmagic.hub.read.view import View, facts
from seshmagic.protocol.alerts import KINDS, Notice, kinds_named

_PASSING = timedelta(seconds=15)
"""How long a condition that sound replication also causes must last."""
_REMEMBERED = timedelta(minutes=1)
"""A condition that returns sooner than this is the same one."""
_BATCH_ROWS = 1000

_known = alert_conditions.c


class _Conditions(NamedTuple):
    """Those of one kind. `rows` have an `identity` that names each, and `is_news`."""

    rows: Select[Any]
    describe: Callable[[Row[Any]], dict[str, Any]]
    """The fields of a `Notice`."""
    delay: timedelta = timedelta()


async def look(tx: Tx, view: View, alert_id: str, *, is_first: bool = False) -> None:
    """The first look only learns what is there already."""
    await tx.execute(PLAN_AFRESH)
    named = alerts.c.id == alert_id
    # A new extractor finds risks in calls that arrived long ago.
    since = case(
        (alerts.c.extractor_version < EXTRACTOR_VERSION, alerts.c.looked_at), else_=alerts.c.risks_since
    )
    looked = (
        update(alerts)
        .where(named)
        .values(looked_at=func.now(), risks_since=since, extractor_version=EXTRACTOR_VERSION)
    )
    # The row's lock keeps other looks and the making of a message out.
    if not (
        alert := (
            await tx.execute(looked.returning(*alerts.c["kinds", "dashboard_url", "risks_since"]))
        ).first()
    ):
        return
    scope = ReportScope(view, ReportQuery(), datetime.now(UTC))
    recent = await find_recent(tx, view, scope.now)
    for kind in kinds_named(alert.kinds):
        if kind == "high_risk":
            found = await _high_risks(tx, view, recent, alert.risks_since)
        else:
            found = _failed_runs(view, recent) if kind == "run_failed" else _findings(scope, recent, kind)
        await _compare(tx, alert_id, kind, found, None if is_first else alert.dashboard_url)
    is_over = (_known.due_at > func.now()) | (
        _known.due_at.is_(None) & (_known.ended_at < func.now() - _REMEMBERED)
    )
    await tx.execute(
        delete(alert_conditions).where(_known.alert_id == alert_id, _known.ended_at.is_not(None), is_over)
    )


async def _compare(tx: Tx, alert_id: str, kind: str, found: _Conditions, dashboard_url: str | None) -> None:
    """Without `dashboard_url`, nothing is news."""
    rows = found.rows.subquery()
    key = cast(
        func.substr(
            func.encode(func.sha256(func.convert_to(cast(rows.c.identity, Text), "UTF8")), "hex"), 1, 32
        ),
        Uuid,
    )
    ours = _known.alert_id == alert_id, _known.kind == kind
    stands = exists().select_from(rows).where(key == _known.key)
    await tx.execute(
        update(alert_conditions).where(*ours, _known.ended_at.is_(None), ~stands).values(ended_at=func.now())
    )
    await tx.execute(
        update(alert_conditions).where(*ours, _known.ended_at.is_not(None), stands).values(ended_at=None)
    )
    is_unknown = ~exists().where(*ours, _known.key == key)
    history = select(literal(alert_id), literal(kind), key).where(is_unknown)
    history = history.where(rows.c.is_news.is_not(True)) if dashboard_url else history
    add = insert(alert_conditions).on_conflict_do_nothing()
    await tx.execute(add.from_select(["alert_id", "kind", "key"], history))
    news = select(rows, key.label("condition_key")).where(is_unknown, rows.c.is_news).limit(_BATCH_ROWS)
    if dashboard_url and (new := (await tx.execute(news)).all()):
        notices = []
        for row in new:
            notice = Notice(kind=kind, severity=KINDS[kind][0], **found.describe(row))
            notice.link = dashboard_url + notice.link
            notices.append({"key": row.condition_key, "notice": msgspec.to_builtins(notice)})
        await tx.execute(add.values(alert_id=alert_id, kind=kind, due_at=func.now() + found.delay), notices)


def _findings(scope: ReportScope, recent: Recent, kind: str) -> _Conditions:
    check = next(check for check in CHECKS.values() if check.kind == kind)
    found = select_findings(scope, check)
    is_news = recent.includes(found.c.place, found.c[check.active_at]) if check.active_at else true()

    def describe(row: Row[Any]) -> dict[str, Any]:
        finding = finding_of(scope, check, row)
        ids = ("at", "source_instance_id", "execution_id", "harness", "session_id")
        return {name: getattr(finding, name) for name in ids} | {
            "finding_id": finding.id,
            "detail": finding.detail if kind.startswith("budget_") else None,
            "link": _link("/audit", kind=kind, source_instance_id=finding.source_instance_id),
        }

    identity = found.c.finding_id if check.recurs else found.c.place
    rows = select(found, identity.label("identity"), is_news.label("is_news"))
    return _Conditions(rows, describe, _PASSING * check.is_momentary)


def _failed_runs(view: View, recent: Recent) -> _Conditions:
    runs = view.runs.c
    ids = "source_instance_id", "execution_id", "workflow_id"
    failed = select(runs.key.label("identity"), true().label("is_news"), runs.ended_at, *runs[ids])

    def describe(row: Row[Any]) -> dict[str, Any]:
        link = _link("/run", source=row.source_instance_id, execution=row.execution_id)
        return {name: getattr(row, name) for name in ids} | {"at": row.ended_at, "link": link}

    # As in `runs list --failed`, a run that was killed or timed out counts too.
    has_failed = runs.outcome.in_(["failed", "stopped"])
    return _Conditions(failed.where(has_failed, recent.includes(runs.key, runs.ended_at)), describe)


async def _high_risks(tx: Tx, view: View, recent: Recent, since: datetime) -> _Conditions:
    """A risk is no news if its call had arrived before the alert was added, or its rule last changed."""
    key, rules = await view.key(tx), await view.risk_rules(tx)
    names = Names(fact_secret(key))
    high = [
        names.of(name) for name, rule in rules.by_name.items() if rule.is_enabled and rule.severity == "high"
    ]
    may_be_recent = in_period(FactFilter(since=recent.since), facts.c.at_ms)
    if recent.slow:
        readings = view.readings.c
        may_be_recent |= facts.c.reading_id.in_(
            select(readings.id).where(is_any(readings.copy_key, recent.slow))
        )
    counted = counted_facts(view, FactFilter(), is_kind("risk"), is_any(facts.c.name, high), may_be_recent)
    risks, versions = select_stored(view, counted).subquery(), view.versions.alias()
    rule = select(facts.c.name).where(
        facts.c.reading_id == risks.c.reading_id, facts.c.number == risks.c.number
    )
    changes = select(*risk_rules.c["name", "changed_at"]).where(risk_rules.c.tenant_id == view.tenant_id)
    changed = {
        names.of(name): at for name, at in await tx.execute(changes.where(risk_rules.c.changed_at > since))
    }
    start = (
        case(changed, value=rule.correlate(risks).scalar_subquery(), else_=since)
        if changed
        else literal(since)
    )
    had_arrived = exists().where(
        versions.c.copy_key == risks.c.copy_key,
        versions.c.received_at < start,
        (versions.c.id == risks.c.version_id) | (column_in_ms(versions.c.last_activity_at) >= risks.c.at_ms),
    )

    def describe(row: Row[Any]) -> dict[str, Any]:
        fact = StoredFact(*row[: len(StoredFact._fields)])
        risk = action_of(fact, fact.payload(key), rules, with_text=False)
        ids = ("at", "source_instance_id", "execution_id", "harness", "session_id", "event_id", "rule")
        session = {"harness": risk.harness, "id": risk.session_id, "source": risk.source_instance_id}
        link = _link("/session", **session, version=risk.content_hash, at=risk.event_id)
        return {name: getattr(risk, name) for name in ids} | {"link": link}

    rows = select(risks, risks.c.key.label("identity"), (~had_arrived).label("is_news"))
    is_recent = recent.includes(risks.c.copy_key, func.to_timestamp(risks.c.at_ms // 1000))
    return _Conditions(rows.where(is_recent), describe)


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"
