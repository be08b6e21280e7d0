"""Findings about monthly budgets."""

from decimal import Decimal
from functools import partial

from sqlalchemy import case, exists, func, or_, select

from seshmagic.hub.read.report.scope import Check, Details, FindingRow, ReportScope, Rows, heading, listed
from seshmagic.hub.read.usage.prices import budget_spending
from seshmagic.hub.read.view import View
from seshmagic.protocol.units import count, money


async def refresh(view: View) -> None:
    """A report waits for charges only if there is a budget to hold them against."""
    async with view.hub.db.read() as tx:
        has_budget = await tx.scalar(select(exists(view.budgets.select())))
    if has_budget:
        await view.refresh_charges()


def _find_past(share: Decimal, below: Decimal | None, scope: ReportScope) -> Rows:
    """A finding is dated by the quarter of an hour in which that share of the budget was reached."""
    month = budget_spending(scope.view, scope.now).c
    reached_at = func.to_timestamp(
        func.min(month.quarter_ms).filter(month.spent >= share * month.monthly_usd) // 1000
    )
    source, spent = case((month.scope == "source", month.name)), func.max(month.spent)
    budget = month["scope", "name", "monthly_usd"]
    place = func.concat(f"{scope.now:%Y-%m} ", month.scope, " ", month.name)
    is_named = (
        (month.scope == kind) & month.name.in_(names)
        for kind, names in (("owner", scope.query.owner), ("team", scope.query.team))
        if names
    )
    past = (
        select(*heading(reached_at, place, source, listed(month.scope)), *budget, spent.label("spent"))
        .add_columns(func.sum(month.unpriced).label("unpriced"))
        .where(or_(scope.of_source(source), *is_named))
        .group_by(*budget)
        .having(spent >= share * month.monthly_usd, scope.until_now(reached_at))
    )
    return past if below is None else past.having(spent < below * month.monthly_usd)


def _budget(row: FindingRow, scope: ReportScope) -> Details:
    whose = f"{row.scope} {row.name}" if row.name else "the tenant"
    detail = (
        f"{whose} has spent {money(row.spent)} of its {money(row.monthly_usd)} for {scope.now:%B %Y} "
        f"({int(100 * row.spent / row.monthly_usd)}%), by the list-price estimate"
    )
    unpriced = f", besides {count(int(row.unpriced), 'unpriced request')}" if row.unpriced else ""
    return {"count": 1, "detail": detail + unpriced}


CHECKS = (
    Check("budget_exceeded", partial(_find_past, Decimal(1), None), _budget, state=("monthly_usd",)),
    Check(
        "budget_nearly_spent",
        partial(_find_past, Decimal("0.8"), Decimal(1)),
        _budget,
        state=("monthly_usd",),
    ),
)
