from seshmagic.hub.access import administration
from seshmagic.hub.access.caller import SCOPES
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.protocol.administration import IssuedToken, NewToken, Revocation
from seshmagic.protocol.replies import Page, TokenInfo

routes = Routes()


@routes.get("/v1/whoami", *SCOPES)
async def whoami(call: Call) -> TokenInfo:
    """The caller's own token."""
    return call.caller.token.info


@routes.post("/v1/tokens", "admin", takes=NewToken)
async def issue_token(call: Call) -> IssuedToken:
    """Mint a token of the caller's tenant. Its secret is shown this once."""
    return await administration.issue_token(call.hub, call.caller, await call.json(NewToken))


@routes.get("/v1/tokens", "admin")
async def list_tokens(call: Call) -> Page[TokenInfo]:
    """The tenant's tokens, revoked and expired ones too."""
    return Page(await administration.list_tokens(call.hub, call.caller))


@routes.post("/v1/tokens/revoke", "admin", takes=Revocation)
async def revoke_token(call: Call) -> TokenInfo:
    """Revoke a token by its id or its secret, which must stay out of URLs."""
    return await administration.revoke_token(call.hub, call.caller, (await call.json(Revocation)).token)
