from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.sources import health, retirement, status
from seshmagic.protocol.administration import Retirement
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.replies import HubStatus, Page, SourceHealth

routes = Routes()


@routes.get("/v1/sources", "metadata")
async def list_sources(call: Call) -> Page[SourceHealth]:
    """Each installation's last contact, waiting revisions, latest refusals and expiring tokens."""
    return Page(await health.list_sources(call.hub, call.caller))


@routes.post("/v1/sources/{source}/retire", "admin")
async def retire_source(call: Call, source: ShortId) -> Retirement:
    """Revoke a source's tokens, and stop expecting it. Its data stays."""
    return await retirement.retire_source(call.hub, call.caller, source)


@routes.get("/status", "metadata")
async def get_status(call: Call) -> HubStatus:
    """The tenant's totals, and each machine's latest activity."""
    return await status.hub_status(call.hub, call.caller)
