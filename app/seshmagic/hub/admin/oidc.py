"""The OpenID Connect code flow, with PKCE. Nothing is cached, so a provider's keys may change at any time.

Its libraries are slow to import, so the hub imports it at the first sign-in.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import errors, jwt
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from seshmagic.hub.admin.sign_ins import Attempt, Identity, is_private_channel
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Malformed, Unauthenticated, Unavailable
from seshmagic.protocol.ids import Email, Id, Text, normal_email
from seshmagic.protocol.people import Provider

_TIMEOUT_SECONDS = 10
_CLOCK_SKEW_SECONDS = 60
_SIGNATURES = JWSRegistry(
    algorithms=[f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519"],
    strict_check_header=False,
)
_WRONG_CLAIMS = {
    "iss": "the provider's token names another issuer",
    "aud": "the provider's token is for another audience",
    "azp": "the provider's token is for another audience",
    "nonce": "the provider's token has the nonce of another sign-in",
    "exp": "the provider's token has expired",
    "iat": "the provider's token is from the future: check the clocks",
}


class _Endpoints(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class _Claims(msgspec.Struct):
    sub: Id
    email: Email | None = None
    email_verified: bool | None = None
    name: Text | None = None
    groups: list[Text] = []


async def authorization_url(provider: Provider, attempt: Attempt) -> str:
    async with _talking_to(provider) as http:
        endpoints = await _discover(http, provider)
    # Some providers send groups only under this scope, and others refuse a scope that they do not know.
    offered = [scope for scope in ["groups"] if scope in endpoints.scopes_supported]
    scope = " ".join(dict.fromkeys(["openid", "email", "profile", *offered, *provider.scopes]))
    async with AsyncOAuth2Client(
        provider.client_id, scope=scope, redirect_uri=attempt.redirect_uri, code_challenge_method="S256"
    ) as client:
        url, _ = client.create_authorization_url(
            endpoints.authorization_endpoint, attempt.state, attempt.verifier, nonce=attempt.nonce
        )
    return url


async def identify(provider: Provider, secret: str | None, attempt: Attempt, code: str) -> Identity:
    """Redeem the code with which the browser came back."""
    async with _talking_to(provider) as http:
        endpoints = await _discover(http, provider)
        takes_basic = "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported
        method = "none" if secret is None else "client_secret_basic" if takes_basic else "client_secret_post"
        async with AsyncOAuth2Client(
            provider.client_id, secret, method, redirect_uri=attempt.redirect_uri
        ) as client:
            token = await client.fetch_token(
                endpoints.token_endpoint, code=code, code_verifier=attempt.verifier
            )
        if not isinstance(token.get("id_token"), str):
            raise Unauthenticated("the provider sent no ID token")
        keys = KeySet.import_key_set(await _get(http, endpoints.jwks_uri))
        claims = _verified(provider, attempt, token, keys)
        if endpoints.userinfo_endpoint and not claims.keys() >= {
            "email",
            "email_verified",
            provider.groups_claim,
        }:
            more = await _get(
                http, endpoints.userinfo_endpoint, Authorization=f"Bearer {token.get('access_token')}"
            )
            if more.get("sub") != claims["sub"]:
                raise Unauthenticated("the provider's profile is of someone other than its token")
            # A verification counts only for the address beside it.
            if "email" in more:
                claims |= {name: more.get(name) for name in ("email", "email_verified")}
            claims = more | claims
        return _identity(claims, claims.get(provider.groups_claim))


async def check_provider(provider: Provider) -> None:
    async with _talking_to(provider) as http:
        await _discover(http, provider)


@asynccontextmanager
async def _talking_to(provider: Provider) -> AsyncIterator[httpx2.AsyncClient]:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS), httpx2.AsyncClient() as http:
            yield http
    except (httpx2.TransportError, TimeoutError):
        raise Unavailable(f"the provider at {provider.issuer} cannot be reached; try again later") from None
    except httpx2.HTTPStatusError as error:
        raise Unavailable(
            f"the provider at {provider.issuer} answered {error.response.status_code}"
        ) from None
    except AuthlibBaseError as error:
        raise Unauthenticated(f"the provider refused the hub's request ({error.error})") from None
    except (ValueError, KeyError, TypeError, httpx2.HTTPError, errors.JoseError) as error:
        raise Unavailable(
            f"the reply of the provider at {provider.issuer} is not as OpenID Connect has it"
        ) from error


async def _get(http: httpx2.AsyncClient, url: str, **headers: str) -> Any:
    return msgspec.json.decode((await http.get(url, headers=headers)).raise_for_status().content, type=dict)


async def _discover(http: httpx2.AsyncClient, provider: Provider) -> _Endpoints:
    document = await _get(http, provider.issuer.rstrip("/") + "/.well-known/openid-configuration")
    found = msgspec.convert(document, _Endpoints)
    if found.issuer != provider.issuer:
        raise Unauthenticated(f"the provider calls its issuer {found.issuer}, and not {provider.issuer}")
    urls = found.authorization_endpoint, found.token_endpoint, found.jwks_uri, found.userinfo_endpoint
    if not all(map(is_private_channel, filter(None, urls))):
        raise Unauthenticated("the provider names an address that is not https")
    return found


def _verified(provider: Provider, attempt: Attempt, token: dict[str, Any], keys: KeySet) -> dict[str, Any]:
    try:
        signed = jwt.decode(token["id_token"], keys, registry=_SIGNATURES)
    except errors.JoseError:
        raise Unauthenticated("the provider's token is not signed with a key that it publishes") from None
    expected = {
        "nonce": attempt.nonce,
        "client_id": provider.client_id,
        "access_token": token.get("access_token"),
    }
    try:
        CodeIDToken(signed.claims, signed.header, {"iss": {"value": provider.issuer}}, expected).validate(
            leeway=_CLOCK_SKEW_SECONDS
        )
    except errors.ClaimError as error:
        wrong = _WRONG_CLAIMS.get(error.claim, f"the provider's token has a wrong `{error.claim}`")
        raise Unauthenticated(wrong) from None
    return signed.claims


def _identity(claims: dict[str, Any], groups: object) -> Identity:
    # Some providers write the verification as text, and a single group without a list.
    try:
        said = convert(
            claims | {"groups": [groups] if isinstance(groups, str) else groups or []}, _Claims, strict=False
        )
    except Malformed as error:
        claim = re.search(r"`\$\.(\w+)", str(error))
        raise Unauthenticated(
            f"the hub cannot use what the provider gives as your {claim[1] if claim else 'account'}"
        ) from None
    if not (said.email and said.email_verified):
        raise Unauthenticated("the provider has not verified your email address")
    return Identity(said.sub, normal_email(said.email), said.name, sorted(set(said.groups)))
