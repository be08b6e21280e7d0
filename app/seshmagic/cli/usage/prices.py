"""`seshmagic prices` and `seshmagic budgets`."""

from collections.abc import Sequence
from typing import Any

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_all, print_figures, print_json, remark
from seshmagic.protocol.prices import PRICE_KINDS, BudgetScope, BudgetState, ModelPrices, NewBudget, NewPrices
from seshmagic.protocol.units import money

prices = options.Group(help="The prices behind the estimates, in dollars a million tokens.")
budgets = options.Group(help="Monthly budgets, which give a finding at 80% and at 100%.")

_PRICE_HELP = {
    "input": "Input that was not cached.",
    "output": "Output, with reasoning.",
    "cache_read": "Input read from the cache.",
    "cache_write": "Input cached for the default time.",
    "cache_write_1h": "Input cached for an hour.",
}


@prices.command("list")
@click.argument("model", type=str.strip, required=False)
@options.as_json
@hub_options
def list_prices(model: str | None, as_json: bool) -> None:
    """Show the prices of one model, or of all that are in use."""
    with connect() as hub:
        print_all(hub.usage.prices(model), as_json, _print_prices)


@prices.command("set")
@click.argument("model", type=str.strip)
@options.together(
    *(
        click.option(
            f"--{kind.replace('_', '-')}", type=options.Number(0, 1e6), metavar="DOLLARS", help=words
        )
        for kind, words in _PRICE_HELP.items()
    )
)
@options.as_json
@hub_options
def set_prices(model: str, as_json: bool, **given: float | None) -> None:
    """Override or add a model's prices, for the past too. Needs an admin token.

    MODEL covers every tier and dated name; MODEL:TIER covers one tier. A price left out stays as it is.
    """
    if all(price is None for price in given.values()):
        raise click.UsageError("give at least one price, such as --input 3")
    with connect(reading=False) as hub:
        now = hub.usage.set_prices(NewPrices(model, **given))
    print_json(now) if as_json else _print_prices([now])


@prices.command("remove")
@click.argument("model", type=str.strip)
@options.as_json
@hub_options
def remove_prices(model: str, as_json: bool) -> None:
    """Go back to a model's list prices. Needs an admin token."""
    with connect(reading=False) as hub:
        hub.usage.remove_prices(model)
        [now] = hub.usage.prices(model)
    print_json(now) if as_json else _print_prices([now])


def _print_prices(found: Sequence[ModelPrices]) -> None:
    if not found:
        remark("No model has been used yet. Name one to see its list prices.")
        return

    def price(each: ModelPrices, kind: str) -> str | None:
        amount = getattr(each, kind)
        return (
            None
            if amount is None
            else f"{amount:,.6f}".rstrip("0").rstrip(".") + "*" * (kind in each.overridden)
        )

    print_figures(
        ("model", *(kind.replace("_", " ") for kind in PRICE_KINDS)),
        ((each.model, *(price(each, kind) for kind in PRICE_KINDS)) for each in found),
    )
    remark(
        "Dollars a million tokens: * is the tenant's own, the rest today's list price for a short context."
    )
    if any(getattr(each, kind) is None for each in found for kind in PRICE_KINDS):
        remark("A request that needs a missing price stays unpriced: see 'seshmagic prices set --help'.")


_whose = options.together(
    click.option("--source", metavar="ID", help="This source's budget, and not the tenant's."),
    click.option("--owner", type=options.parse_email, metavar="EMAIL", help="This person's."),
    click.option("--team", metavar="NAME", help="This team's."),
)


def _scope(whose: dict[Any, str | None]) -> tuple[BudgetScope, str | None]:
    named = [(scope, name) for scope, name in whose.items() if name is not None]
    if len(named) > 1:
        raise click.UsageError("give only one of --source, --owner and --team")
    return named[0] if named else ("tenant", None)


@budgets.command("list")
@options.as_json
@hub_options
def list_budgets(as_json: bool) -> None:
    """Show each budget, and what this month has cost."""
    with connect() as hub:
        print_all(hub.usage.budgets(), as_json, _print_budgets)


@budgets.command("set")
@click.argument("dollars", type=options.Number(0.01, 1e12))
@_whose
@options.as_json
@hub_options
def set_budget(dollars: float, as_json: bool, **whose: str | None) -> None:
    """Set the budget for each calendar month, in UTC. Needs an admin token."""
    with connect(reading=False) as hub:
        hub.usage.set_budget(NewBudget(dollars, *_scope(whose)))
        print_all(hub.usage.budgets(), as_json, _print_budgets)


@budgets.command("remove")
@_whose
@options.as_json
@hub_options
def remove_budget(as_json: bool, **whose: str | None) -> None:
    """Remove a budget. Needs an admin token."""
    with connect(reading=False) as hub:
        hub.usage.remove_budget(*_scope(whose))
        print_all(hub.usage.budgets(), as_json, _print_budgets)


def _print_budgets(found: Sequence[BudgetState]) -> None:
    if not found:
        remark("No budgets found.")
    else:
        print_figures(
            ("for", "budget", "this month", "share", "unpriced requests"),
            (
                (
                    f"{each.scope} {each.name or ''}".strip(),
                    money(each.monthly_usd),
                    money(each.estimated_cost_usd),
                    f"{int(100 * each.estimated_cost_usd / each.monthly_usd)}%",
                    each.unpriced_request_count,
                )
                for each in found
            ),
        )
        remark("Costs are list-price estimates.")
