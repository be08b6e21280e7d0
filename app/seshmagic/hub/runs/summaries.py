"""Sets a revision's claims beside what the hub holds."""

from collections import Counter
from typing import get_args

import msgspec

from seshmagic.hub.db.database import Tx
from seshmagic.hub.runs.holdings import Holdings, holdings_of, sessions_of
from seshmagic.hub.runs.revisions import Published, in_proportion, view_of
from seshmagic.inventory.view import RunView
from seshmagic.protocol.inventory import FactKind
from seshmagic.protocol.runs import BodyCounts, BodyState, RunListItem, RunSummary


def list_item(published: Published, view: RunView, holdings: Holdings) -> RunListItem:
    header = published.header
    return RunListItem(
        source_instance_id=header.run.source_instance_id,
        execution_id=header.run.execution_id,
        revision_id=header.revision_id,
        revision_sequence=header.revision_sequence,
        published_at=published.published_at,
        coverage=header.coverage,
        session_count=len(view.nodes),
        failed_count=len(view.failed_agents()),
        gap_reasons=view.gap_reasons(),
        **holdings.times(published.first_published_at, published.published_at),
    )


async def summarise(tx: Tx, published: Published, *, with_batch: bool) -> RunSummary:
    """`with_batch` is whether the reader may see batch uploads."""
    view = await view_of(tx, published)
    sessions = await in_proportion(len(view.nodes), sessions_of, published.tenant_id, view.transcripts())
    holdings = await holdings_of(tx, published.header.run.source_instance_id, sessions)
    bodies = await holdings.bodies(tx, sessions, with_batch=with_batch)
    states = Counter(body.state for body in bodies)
    kinds = {shape.__name__.lower(): count for shape, count in view.counts.items()}
    item = await in_proportion(len(view.nodes), list_item, published, view, holdings)
    return RunSummary(
        **msgspec.structs.asdict(item),
        revision=published.header,
        is_head=published.is_head,
        fact_counts={kind: kinds.get(kind, 0) for kind in get_args(FactKind)},
        body_counts=BodyCounts(**{state: states[state] for state in get_args(BodyState)}),
        bodies=bodies,
        failed_agents=view.failed_agents(),
        gaps=view.gaps(),
    )
