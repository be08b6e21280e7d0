"""What a session's format can record, and how much of it was read."""

from typing import Literal

from msgspec.structs import asdict
from sqlalchemy import select

from seshmagic.harnesses.capabilities import diagnose, format_capabilities
from seshmagic.harnesses.views.replies import Hydration, SessionCapabilities
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.model import INDEX_VERSION
from seshmagic.hub.indexing.reads import open_reading
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.sessions.queries import HydrateQuery
from seshmagic.hub.sessions.relatives import direct_links
from seshmagic.hub.sessions.subject import Subject, find_subject
from seshmagic.hub.transcripts.lookup import Narrowing


async def session_capabilities(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing
) -> SessionCapabilities:
    return await _assess(hub, await find_subject(hub, caller, session_id, narrowing))


async def hydrate(hub: Hub, caller: Caller, session_id: str, query: HydrateQuery) -> Hydration:
    """Index the session now, ahead of any backlog. Every other read does so too, without saying so."""
    subject = await find_subject(hub, caller, session_id, query)
    status = await _work_needed(hub, subject)
    assessed = await _assess(hub, subject)
    links, notes = await direct_links(hub, caller, subject) if query.include_related else ([], [])
    related = {end: None for link in links for end in (link.parent_session_id, link.child_session_id)}
    return Hydration(
        **subject.fields(),
        status="capability_limited" if assessed.capability == "shallow_only" else status,
        capability=assessed.capability,
        coverage=assessed.evidence_kinds,
        evidence=assessed.evidence,
        related_session_ids=[each for each in related if each and each != subject.session_id],
        diagnostics=assessed.diagnostics + notes,
    )


async def _assess(hub: Hub, subject: Subject) -> SessionCapabilities:
    source_format = subject.version.source_format
    async with open_reading(hub, subject.version) as reading:
        overview = reading.overview
    return SessionCapabilities(
        **asdict(format_capabilities(source_format)) | subject.fields(),
        evidence=overview.totals,
        diagnostics=diagnose(source_format, overview.totals, overview.broken_lines),
    )


async def _work_needed(hub: Hub, subject: Subject) -> Literal["hydrated", "updated", "unchanged"]:
    of_session = select(readings.c.version_id, readings.c.index_version).where(
        readings.c.copy_key == subject.version.copy_key, readings.c.session_id == subject.session_id
    )
    async with hub.db.read() as tx:
        held = (await tx.execute(of_session)).all()
    return "unchanged" if (subject.version.id, INDEX_VERSION) in held else "updated" if held else "hydrated"
