"""Evidence that resolves to a known number of records."""

from seshmagic.inventory.evidence import Evidence, MembershipClaim


def add_members(source, execution_id, names):
    """Each name becomes two records: a node and its membership."""
    names, run = list(names), source.run(execution_id)
    claims = tuple(
        MembershipClaim(
            source.ref("platform", f"p{name}"), run, "registered", source.proof(f"e{name}"), "build"
        )
        for name in names
    )
    source.record(f"members-{names[0]}-{names[-1]}", Evidence(run, memberships=claims))
    source.reconstruct(execution_id)


def local_facts(source, execution_id):
    head = source.revisions.head(source.journal.find(execution_id))
    return [fact.payload for fact in source.revisions.facts(head)]
