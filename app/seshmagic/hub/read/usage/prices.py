"""The prices that a tenant's estimates use, and how much of each budget is spent."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import BigInteger, ColumnElement, Subquery, func, literal, select, union_all

from seshmagic.hub.core.queries import Query
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.charges import column_in_ms, overrides_of
from seshmagic.hub.read.costs import counts_for
from seshmagic.hub.read.view import View, charges
from seshmagic.periods import named_period
from seshmagic.pricing import PICODOLLARS, Prices, current_prices
from seshmagic.protocol.ids import Id
from seshmagic.protocol.prices import PRICE_KINDS, BudgetScope, BudgetState, ModelPrices
from seshmagic.protocol.replies import Page
from seshmagic.protocol.units import in_ms

routes = Routes()

_BUDGET_NAMES: dict[BudgetScope, Callable[[View], ColumnElement[Any]]] = {
    "tenant": lambda _: literal(""),
    "source": lambda view: view.charged_copies.c.source,
    "owner": lambda view: view.charged_copies.c.owner,
    "team": lambda view: (
        select(view.assignments.c.team)
        .where(view.assignments.c.name == view.charged_copies.c.source)
        .scalar_subquery()
    ),
}
"""The name of the budget in each scope that a copy's requests count against."""


class OfModel(Query, kw_only=True):
    model: Id | None = None


@routes.get("/v1/prices", "metadata")
async def list_prices(view: View, query: OfModel) -> Page[ModelPrices]:
    """The prices of one model, or of each that the visible sessions used or the tenant has priced."""
    await view.refresh_charges()
    used = (
        select(func.lower(func.coalesce(charges.c.unpriced_model, charges.c.model)))
        .distinct()
        .where(charges.c.tenant_id == view.tenant_id, charges.c.copy_key == view.charged_copies.c.key)
    )
    async with view.hub.db.read() as tx:
        overrides = await overrides_of(tx, view.tenant_id)
        models = {query.model.lower()} if query.model else {*overrides, *filter(None, await tx.scalars(used))}
    return Page(await asyncio.to_thread(describe_prices, sorted(models), overrides))


def describe_prices(models: Iterable[str], overrides: Mapping[str, Prices]) -> list[ModelPrices]:
    described = []
    for model in models:
        prices, own = map(astuple, current_prices(model, in_ms(datetime.now(UTC)), overrides))
        rates: list[Any] = [None if price is None else float(price) for price in prices]
        overridden = [kind for kind, price in zip(PRICE_KINDS, own, strict=True) if price is not None]
        described.append(ModelPrices(model, *rates, overridden))  # type: ignore[call-arg]
    return described


def budget_spending(view: View, now: datetime) -> Subquery:
    """For each budget and each quarter of an hour of this month, the dollars `spent` by its end."""
    budgets, copies = view.budgets, view.charged_copies
    since, until = (literal(in_ms(bound), BigInteger) for bound in named_period("this-month", UTC, now))
    budget = budgets.c["scope", "name", "monthly_usd"]
    # As in totals, a request with no time of its own goes by its session's.
    last_active_ms = column_in_ms(copies.c.last_activity_at)
    quarter_ms = func.coalesce(charges.c.quarter_ms, last_active_ms).label("quarter_ms")
    so_far = func.sum(func.sum(charges.c.cost)).over(partition_by=budgets.c.name, order_by=quarter_ms)
    unpriced = func.sum(charges.c.request_count).filter(charges.c.unpriced_model.is_not(None))
    of_month = (
        select(*budget, quarter_ms, (so_far / PICODOLLARS).label("spent"), unpriced.label("unpriced"))
        .where(charges.c.tenant_id == view.tenant_id, charges.c.copy_key == copies.c.key)
        .where(charges.c.quarter_ms.is_(None) | (charges.c.quarter_ms >= since))
        .where(quarter_ms >= since, quarter_ms < until, counts_for(view, charges))
        .group_by(*budget, quarter_ms.element)
    )
    return union_all(
        *(
            of_month.join_from(
                copies, budgets, (budgets.c.scope == scope) & (budgets.c.name == name_of(view))
            )
            for scope, name_of in _BUDGET_NAMES.items()
        )
    ).subquery()


@routes.get("/v1/budgets", "metadata")
async def list_budgets(view: View) -> Page[BudgetState]:
    """Each monthly budget with what this month has cost. A bound token sees its owners' and teams'."""
    await view.refresh_charges()
    budgets, spending = view.budgets, budget_spending(view, datetime.now(UTC))
    budget = budgets.c["scope", "name", "monthly_usd"]
    states = (
        select(*budget, func.max(spending.c.spent), func.sum(spending.c.unpriced))
        .outerjoin(spending, (spending.c.scope == budgets.c.scope) & (spending.c.name == budgets.c.name))
        .group_by(*budget)
        .order_by(budgets.c.name, budgets.c.scope)
    )
    async with view.hub.db.read() as tx:
        found: Sequence[Any] = (await tx.execute(states)).all()
    return Page(
        [
            BudgetState(scope, name or None, float(monthly), float(spent or 0), int(unpriced or 0))
            for scope, name, monthly, spent, unpriced in found
        ]
    )
