"""Why a run's agents failed, in their own transcripts' words."""

from msgspec.structs import asdict

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.facts import last_errors
from seshmagic.hub.sessions.backlog import index_sessions
from seshmagic.hub.usage.members import Native, members_of
from seshmagic.inventory.spending import ExplainedFailure, LastError, RunFailures
from seshmagic.protocol.runs import FailedAgent, RunSummary


async def failures_of(hub: Hub, caller: Caller, summary: RunSummary) -> RunFailures:
    """`caller` must hold `read`: the errors are transcript text."""
    run = summary.revision.run
    failed = {native for agent in summary.failed_agents for native in _transcripts(agent)}
    bodies = {
        native: body
        for body in summary.bodies
        if (native := (body.harness, body.native_session_id)) in failed
    }
    await index_sessions(hub, caller.tenant_id, (session_id for _, session_id in bodies))
    async with hub.db.snapshot() as tx:
        members = await members_of(tx, caller, run.source_instance_id, bodies.values())
        key = await hub.keyring.of(tx, caller.tenant_id)
        found = await last_errors(tx, key, (member.reading_id for member in members.values()))
    errors = {
        native: LastError(
            *native, bodies[native].content_hash or "", error.text, error.ts_ms, error.tool_name
        )
        for native, member in members.items()
        if (error := found.get(member.reading_id))
    }
    await hub.read_log.record(caller, *(members[native] for native in errors))
    items = []
    for agent in summary.failed_agents:
        own = [errors[native] for native in _transcripts(agent) if native in errors]
        last_error = max(own, key=lambda error: error.ts_ms or 0, default=None)
        items.append(ExplainedFailure(**asdict(agent), last_error=last_error))
    return RunFailures(run, summary.revision_id, items)


def _transcripts(agent: FailedAgent) -> list[Native]:
    return [(ref.harness or "", ref.local_id) for ref in agent.transcripts]
