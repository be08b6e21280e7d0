"""`seshmagic rules`: what counts as a risk."""

from collections.abc import Sequence
from typing import get_args

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_all, print_json, print_outcome, print_table, remark
from seshmagic.protocol.actions import RiskRule, RuleChange, Severity

group = options.Group(help="The rules that flag risky actions. Changing them needs an admin token.")

_common = options.together(click.argument("name", help="The rule's name."), options.as_json, hub_options)


@group.command("list")
@options.as_json
@hub_options
def list_rules(as_json: bool) -> None:
    """List the built-in rules and the tenant's own."""
    with connect() as hub:
        print_all(hub.actions.rules(), as_json, _print_rules)


@group.command()
@_common
@click.option("--pattern", required=True, metavar="RE2", help="Searched for in commands and in paths.")
@click.option("--severity", type=click.Choice(get_args(Severity)), default="medium", help="Of its findings.")
def add(name: str, pattern: str, severity: Severity, as_json: bool) -> None:
    """Add or replace a pattern of your own."""
    _set(name, RuleChange(True, pattern, severity), as_json=as_json)
    remark("Stored sessions are being read for it; 'seshmagic actions' says how many remain.")


@group.command()
@_common
def disable(name: str, as_json: bool) -> None:
    """Hide a rule's findings, past and future."""
    _set(name, RuleChange(is_enabled=False), as_json=as_json)


@group.command()
@_common
def enable(name: str, as_json: bool) -> None:
    """Show a rule's findings again."""
    _set(name, RuleChange(is_enabled=True), as_json=as_json)


@group.command()
@_common
def remove(name: str, as_json: bool) -> None:
    """Remove a pattern of your own, and its findings."""
    with connect(reading=False) as hub:
        hub.actions.remove_rule(name)
    print_outcome({"removed": name}, as_json, f"Removed {name}.")


def _set(name: str, change: RuleChange, *, as_json: bool) -> None:
    with connect(reading=False) as hub:
        rule = hub.actions.set_rule(name, change)
    print_json(rule) if as_json else _print_rules([rule])


def _print_rules(rules: Sequence[RiskRule]) -> None:
    rows = ((rule.name, rule.severity, rule.is_enabled, rule.pattern or rule.description) for rule in rules)
    print_table(["rule", "severity", "on", "flags"], rows)
