"""Backfill: finding, on this machine, the transcripts that a run's journal names but never captured."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from seshmagic.harnesses.discovery.native import find_session
from seshmagic.inventory.evidence import Evidence
from seshmagic.inventory.resolver.claims import named_nodes, standing_claims
from seshmagic.protocol.inventory import Ref
from seshmagic.source.capture.claims import Claims
from seshmagic.source.capture.inside.launch import homes_of
from seshmagic.source.capture.shelf import Shelf, Transcript
from seshmagic.source.capture.sweep import archive

if TYPE_CHECKING:
    from seshmagic.source import Source

Place = tuple[str | None, str | None]


class Backfilled(Struct, frozen=True):
    """`receipts` counts the transcripts archived, and `materialized` the journal batches added."""

    receipts: int
    materialized: int
    evidence_watermark: int


def backfill(source: "Source", execution_id: str, environment: Mapping[str, str] = os.environ) -> Backfilled:
    """Archive them, with their native subagents. Nobody saw these launched, so nothing is registered."""
    run = source.journal.find(execution_id)
    known = standing_claims(source.run(run.execution_id), source.journal.read(run))
    captured = {
        claim.node for claim in known.captures if claim.destination == "local" and claim.archived_byte_hash
    }
    nodes, places = named_nodes(known), _places(known)
    claims, shelf, homes = Claims(source, run.execution_id), Shelf(), homes_of(environment)
    found: dict[Ref, Transcript] = {}
    for node in nodes:
        if node.harness is None or node in captured:
            continue
        if (root := _find(shelf, node.harness, node.local_id, environment)) is None:
            if known.coverage_contract is None:  # With one, the resolver reports the lack itself.
                claims.gap("legacy_transcript_unavailable", node)
            continue
        found[node] = root
        subagents = shelf.subagents(root, homes, 0) if node.harness in homes else []
        parents = shelf.family(root, subagents).parents if subagents else {}
        for subagent in subagents:
            child = claims.transcript(subagent.harness, subagent.native_id)
            claims.edge(claims.transcript(subagent.harness, parents[subagent.native_id]), child, "spawn")
            if child not in captured:
                found[child] = subagent
            for place in places.get(node, ()) if child not in places else ():
                claims.membership(child, "candidate", *place)
    claims.flush()
    receipts = sum(archive(source, run.execution_id, transcript) for transcript in found.values())
    watermark = source.journal.find(run.execution_id).watermark
    return Backfilled(receipts, watermark - run.watermark, watermark)


def _find(shelf: Shelf, harness: str, native_id: str, environment: Mapping[str, str]) -> Transcript | None:
    if harness in (homes := homes_of(environment)):
        return shelf.find(harness, native_id, homes)
    copies = find_session(harness, native_id, environment)
    return Transcript(harness, native_id, copies[0]) if copies else None


def _places(known: Evidence) -> dict[Ref, set[Place]]:
    """The phases and attempts of each node, and of each transcript's owners."""
    places: dict[Ref, set[Place]] = {}
    for member in known.memberships:
        places.setdefault(member.node, set()).add((member.phase_id, member.attempt_id))
    for binding in known.bindings:
        places.setdefault(binding.transcript, set()).update(places.get(binding.owner, ()))
    return places
