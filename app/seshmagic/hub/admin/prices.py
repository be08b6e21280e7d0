"""Setting a tenant's own prices, which apply to the past too, and its monthly budgets."""

import asyncio
from decimal import Decimal

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.core import audit
from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.jobs import Kind, enqueue_each
from seshmagic.hub.core.queries import Query
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import budgets, charges, copy_totals, prices
from seshmagic.hub.derive.charges import overrides_of
from seshmagic.hub.derive.subtotals import lock_totals
from seshmagic.hub.read.usage.prices import describe_prices
from seshmagic.hub.read.view import View
from seshmagic.pricing import Prices
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Malformed, NotFound
from seshmagic.protocol.ids import Email, Id, normal_email, normal_team
from seshmagic.protocol.prices import PRICE_KINDS, BudgetScope, ModelPrices, NewBudget, NewPrices

routes = Routes()


class Model(Query, kw_only=True):
    model: Id


class Budget(Query, kw_only=True):
    scope: BudgetScope = "tenant"
    name: Id | None = None


@routes.post("/v1/prices", "admin", takes=NewPrices)
async def set_prices(call: Call) -> ModelPrices:
    """Override or add a model's prices. Every estimate is made again, and `unindexed` counts what is left."""
    return await save_prices(View(call.hub, call.caller), await call.json(NewPrices))


async def save_prices(view: View, new: NewPrices) -> ModelPrices:
    view.caller.require_scope("admin")
    tenant_id, model = view.tenant_id, new.model.strip().lower()
    given = {kind: Decimal(str(price)) for kind in PRICE_KINDS if (price := getattr(new, kind)) is not None}
    if not given or not model:
        raise Malformed("give a model and at least one price")
    try:
        Prices(**given)
    except ValueError as error:
        raise Malformed(str(error)) from None
    row = insert(prices).values(tenant_id=tenant_id, model=model, **given)
    async with view.hub.db.transaction() as tx:
        await _price_again(tx, tenant_id, model)
        await tx.execute(row.on_conflict_do_update(index_elements=["tenant_id", "model"], set_=given))
        subject = {"model": model} | {kind: f"{price:f}" for kind, price in given.items()}
        await audit.record(tx, tenant_id, view.caller.actor, "price_set", subject)
        overrides = await overrides_of(tx, tenant_id)
    await view.hub.ledger.copy()
    return (await asyncio.to_thread(describe_prices, [model], overrides))[0]


@routes.delete("/v1/prices", "admin")
async def remove_prices(view: View, query: Model) -> None:
    """Go back to a model's list prices."""
    view.caller.require_scope("admin")
    tenant_id, model = view.tenant_id, query.model.lower()
    removed = delete(prices).where(prices.c.tenant_id == tenant_id, prices.c.model == model)
    async with view.hub.db.transaction() as tx:
        await _price_again(tx, tenant_id, model)
        if not (await tx.execute(removed)).rowcount:
            raise NotFound("the tenant has no prices of its own for this model")
        await audit.record(tx, tenant_id, view.caller.actor, "price_removed", {"model": model})
    await view.hub.ledger.copy()


async def _price_again(tx: Tx, tenant_id: int, model: str) -> None:
    await lock_totals(tx, tenant_id)
    # A name also stands for its dated names, and may end in a tier.
    may_match = func.starts_with(
        func.lower(func.coalesce(charges.c.model, "unknown")), model.partition(":")[0]
    )
    using = (
        select(copy_totals.c.session_key)
        .distinct()
        .where(charges.c.tenant_id == tenant_id, charges.c.copy_key == copy_totals.c.copy_key, may_match)
    )
    await enqueue_each(tx, tenant_id, await tx.scalars(using), Kind.SUBTOTAL)


def _name(budget: Budget | NewBudget) -> str:
    name = budget.name or ""
    if budget.scope == "owner":
        return normal_email(convert(name, Email))
    return normal_team(name) if budget.scope == "team" else name


@routes.put("/v1/budgets", "admin", takes=NewBudget)
async def set_budget(call: Call) -> NewBudget:
    """Set a monthly budget. The fleet report has a finding from 80% of it, and another from 100%."""
    return await save_budget(View(call.hub, call.caller), await call.json(NewBudget))


async def save_budget(view: View, new: NewBudget) -> NewBudget:
    view.caller.require_scope("admin")
    tenant_id = view.tenant_id
    named = {"tenant_id": tenant_id, "scope": new.scope, "name": _name(new)}
    amount = {"monthly_usd": Decimal(str(new.monthly_usd))}
    async with view.hub.db.transaction() as tx:
        row = insert(budgets).values(named | amount)
        await tx.execute(row.on_conflict_do_update(index_elements=list(named), set_=amount))
        subject = {"scope": new.scope, "name": new.name, "monthly_usd": f"{amount['monthly_usd']:f}"}
        await audit.record(tx, tenant_id, view.caller.actor, "budget_set", subject)
    await view.hub.ledger.copy()
    return new


@routes.delete("/v1/budgets", "admin")
async def remove_budget(view: View, query: Budget) -> None:
    """Remove a monthly budget."""
    view.caller.require_scope("admin")
    tenant_id = view.tenant_id
    named = (
        budgets.c.tenant_id == tenant_id,
        budgets.c.scope == query.scope,
        budgets.c.name == _name(query),
    )
    async with view.hub.db.transaction() as tx:
        if not (await tx.execute(delete(budgets).where(*named))).rowcount:
            raise NotFound("there is no such budget")
        subject = {"scope": query.scope, "name": query.name}
        await audit.record(tx, tenant_id, view.caller.actor, "budget_removed", subject)
    await view.hub.ledger.copy()
