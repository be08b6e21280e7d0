from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.sources import health, status
from seshmagic.protocol.replies import HubStatus, Page, SourceHealth

routes = Routes()


@routes.get("/v1/sources", "metadata")
async def list_sources(call: Call) -> Page[SourceHealth]:
    """Each installation's last contact, waiting revisions, latest refusals and expiring tokens."""
    return Page(await health.list_sources(call.hub, call.caller))


@routes.get("/status", "metadata")
async def get_status(call: Call) -> HubStatus:
    """The tenant's totals, and each machine's latest activity."""
    return await status.hub_status(call.hub, call.caller)
