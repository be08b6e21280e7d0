from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.search import service
from seshmagic.hub.search.filters import SearchQuery
from seshmagic.protocol.search import SearchPage

routes = Routes()


@routes.get("/v1/sessions/search", "metadata", gives=SearchPage)
async def search_sessions(call: Call, query: SearchQuery) -> service.Results:
    """Sessions by their words, tools, edited files, run, envelope fields and tags; newest first."""
    return await service.search(call.hub, call.caller, query)
