from seshmagic.hub.access.caller import SCOPES
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.protocol.replies import TokenInfo

routes = Routes()


@routes.get("/v1/whoami", *SCOPES)
async def whoami(call: Call) -> TokenInfo:
    """The caller's own token."""
    return call.caller.token.info
