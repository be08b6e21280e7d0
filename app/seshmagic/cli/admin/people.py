"""`seshmagic people`, and what the commands that assign a source share."""

import click

from seshmagic.cli import options
from seshmagic.cli.admin.administrator import administrator
from seshmagic.cli.hub import hub_options
from seshmagic.cli.operator.database import tenant_option
from seshmagic.cli.output import confirm, print_fields, print_json, print_listing, print_table, remark
from seshmagic.cli.text import cell, count
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.people import AssignedSource, Assignment, Person

group = options.Group(
    help="The people of a tenant. Uses the hub's environment if it is at hand, else an admin token."
)

assignment_options = options.together(
    click.option("--owner", metavar="EMAIL", help="Whose machine it is; '' for nobody's."),
    click.option("--team", type=str.strip, metavar="NAME", help="Its team; '' for none."),
)


def assignment_of(owner: str | None, team: str | None) -> Assignment:
    given = {"owner": owner and options.parse_email(owner), "team": team}
    return convert({name: value or None for name, value in given.items() if value is not None}, Assignment)


def remark_on_handover(assigned: AssignedSource) -> None:
    if former := assigned.former_owner:
        remark(f"What {assigned.source_instance_id} has sent so far stays {former}'s.")
    if assigned.revoked:
        remark(f"Revoked {former}'s tokens on it, so it must connect again: {cell(assigned.revoked)}.")


@group.command("list")
@tenant_option
@options.as_json
@hub_options
def list_people(tenant: str | None, as_json: bool) -> None:
    """List everyone who has owned a source, held a token or signed in."""
    with administrator(tenant) as admin:
        found = admin.list_people()
    print_listing("people", found, len(found), as_json, _print_people)


@group.command()
@click.argument("email", type=options.parse_email)
@tenant_option
@options.yes
@options.as_json
@hub_options
def remove(email: str, tenant: str | None, yes: bool, as_json: bool) -> None:
    """End a person's tokens and sign-ins, and the tokens of their machines. Their sessions stay.

    Tokens that they minted for nobody end too. To keep a shared machine sending, first give it another
    owner with 'sources set'.
    """
    with administrator(tenant) as admin:
        if not yes:
            if not (person := next((each for each in admin.list_people() if each.email == email), None)):
                raise Problem(f"the tenant knows nobody as {email}: see 'seshmagic people list'")
            stopping = f", which stops {cell(person.sources)} sending" if person.sources else ""
            confirm(f"Remove {email}, and revoke {count(len(person.tokens), 'token')}{stopping}?")
        done = admin.remove_person(email)
    if as_json:
        print_json(done)
    else:
        print_fields({"Removed": email, "Revoked tokens": done.revoked, "Their sources": done.sources})
        remark(f"Their sessions stay. To erase those: seshmagic erase --owner {email}")
    if done.kept:
        remark(
            f"They minted these for others, and may have kept the secrets; replace them: {cell(done.kept)}."
        )


def _print_people(found: list[Person]) -> None:
    print_table(
        ("email", "name", "sources", "teams", "tokens", "signed in", "removed"),
        ((p.email, p.name, p.sources, p.teams, len(p.tokens), p.signed_in_at, p.removed_at) for p in found),
    )
