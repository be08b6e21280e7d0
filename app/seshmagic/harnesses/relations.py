"""Joins what parents and children each say of their links."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from seshmagic.harnesses.model import Relationship


def settle(links: Iterable[Relationship]) -> list[Relationship]:
    """One relationship per link, from those of any transcripts, each in the order of its blocks.

    A later link replaces an earlier one of the same uid: a result names the child of an unlinked call.
    A Claude subagent knows only its root (`child_root`), which yields to a subagent that started it.
    A call at depth 1 is either that root's own, or a fork's copy of it.
    """
    latest = {link.relationship_uid: link for link in links}.values()
    results = (link for link in latest if link.evidence_kind == "parent_call_result")
    started = {link.child_session_id for link in results if link.spawn_depth != 1}
    settled: dict[object, Relationship] = {}
    for link in sorted(latest, key=lambda link: not link.evidence_kind.startswith("parent")):
        key = (link.parent_session_id, link.child_session_id or (link.relationship_uid,), link.relationship)
        if known := settled.get(key):
            missing = {name: value for name, value in asdict(link).items() if getattr(known, name) is None}
            settled[key] = replace(known, **missing)
        elif link.evidence_kind != "child_root" or link.child_session_id not in started:
            settled[key] = link
    return list(settled.values())
