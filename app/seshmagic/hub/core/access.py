"""Who is asking, and what their token lets them do."""

import asyncio
from collections.abc import Iterable
from contextvars import Context
from datetime import UTC, datetime
from hashlib import sha256
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, Text, bindparam, cast, exists, func, select

from seshmagic.hub.core.database import Database, Tx
from seshmagic.hub.core.schema import jobs, people, sources, tenants, tokens
from seshmagic.protocol.errors import Forbidden, NotFound, Unauthenticated
from seshmagic.protocol.replies import PRODUCER_SCOPES as PRODUCER_SCOPES
from seshmagic.protocol.replies import SCOPES as SCOPES
from seshmagic.protocol.replies import Grant, TokenInfo

READING_SCOPES = frozenset(("read", "raw", "metadata"))
_IMPLIED = {"admin": SCOPES, "read": ("read", "raw", "metadata"), "audit": ("audit", "metadata")}


class Token:
    """`grants` are those in force, and `sign_in` says how it came from the tenant's provider, if it did."""

    def __init__(
        self,
        tenant_id: int,
        epoch: int,
        info: TokenInfo,
        secret_hash: bytes = b"",
        grants: list[Grant] | None = None,
        sign_in: str | None = None,
        awaits_scrub: bool = False,
        rules_generation: int = 0,
    ) -> None:
        self.rules_generation = rules_generation
        """Counts the changes to its tenant's redaction rules."""
        self.awaits_scrub = awaits_scrub
        """Whether its tenant has sessions that a new redaction rule has yet to reach."""
        self.secret_hash = secret_hash
        self.tenant_id = tenant_id
        self.epoch = epoch
        self.info = info
        self.grants = info.grants if grants is None else grants
        self.sign_in = sign_in
        self._callers: dict[tuple[str, ...], Caller] = {}
        self.only_source = only_source_of(info.grants)

    def require_live(self) -> None:
        if self.info.revoked_at:
            raise Unauthenticated(f"token {self.info.id} is revoked")
        if self.info.expires_at and self.info.expires_at <= datetime.now(UTC):
            raise Unauthenticated(f"token {self.info.id} has expired")

    def acting_as(self, scopes: tuple[str, ...]) -> "Caller":
        """The token's rights under any of `scopes`."""
        self.require_live()
        if caller := self._callers.get(scopes):
            return caller
        grants = [
            grant
            for grant in self.grants
            if any(scope in scopes for scope in _IMPLIED.get(grant.scope, (grant.scope,)))
        ]
        if not grants:
            raise Unauthenticated(f"token {self.info.id} lacks the scope {' or '.join(scopes)}")
        caller = self._callers[scopes] = Caller(self, grants)
        return caller


class Caller:
    """A live token, narrowed to the grants that allow what it is doing now."""

    def __init__(self, token: Token, grants: list[Grant]) -> None:
        self.token = token
        self.tenant_id = token.tenant_id
        self.actor = token.info.id
        self.grants = grants
        self._of_sources = [grant for grant in grants if not grant.names_people]
        bound = {grant.source_instance_id for grant in self._of_sources}
        self.sources = None if None in bound else sorted(source for source in bound if source)
        """The sources that are wholly its own; None means all of them, and batch uploads too."""

    def may(self, source: str | None, *, producer: str | None = None, harness: str | None = None) -> bool:
        """A `source` of None asks about batch uploads. What an owner or a team adds, only a `View` knows."""
        for grant in self._of_sources:
            if (
                grant.source_instance_id in (None, source)
                and (producer is None or grant.producer_id in (None, producer))
                and (harness is None or grant.harness in (None, harness))
            ):
                return True
        return False

    def require_scope(self, scope: str) -> None:
        """For services that a page may call with a caller made for another scope."""
        self.token.acting_as((scope,))

    def require(self, source: str, *, producer: str | None = None, harness: str | None = None) -> None:
        if self.may(source, producer=producer, harness=harness):
            return
        if self.sources is not None and source not in self.sources:
            raise Forbidden(f"token {self.actor} is bound to another source")
        raise Forbidden(f"token {self.actor} is bound to another {'producer' if producer else 'harness'}")


def only_source_of(grants: Iterable[Grant]) -> str | None:
    bound = {grant.source_instance_id for grant in grants if not grant.names_people}
    return bound.pop() if len(bound) == 1 else None


def name_of_actor(actor: ColumnElement[str]) -> ColumnElement[str | None]:
    """Whose token this id is. A token is never deleted, so it still names someone who has left."""
    token = tokens.alias().c
    name = func.coalesce(token.person, token.machine, token.name)
    return cast(select(name).where(token.id == actor).scalar_subquery(), Text)


_OF_MACHINE = (sources.c.tenant_id == tokens.c.tenant_id) & (sources.c.name == tokens.c.machine)
_OF_PERSON = (people.c.tenant_id == tokens.c.tenant_id) & (people.c.email == tokens.c.person)
_TOKENS = (
    select(tokens, tenants.c.name.label("tenant"), *tenants.c["epoch", "rules_generation"])
    .add_columns(*sources.c["owner", "handed_down"], people.c.grants.label("mapped"))
    .add_columns(
        exists().where(jobs.c.tenant_id == tenants.c.id, jobs.c.kind == "scrub").label("awaits_scrub")
    )
    .join_from(tokens, tenants, tenants.c.id == tokens.c.tenant_id)
    .outerjoin(sources, _OF_MACHINE)
    .outerjoin(people, _OF_PERSON & tokens.c.sign_in.is_not(None))
    .order_by(tokens.c.created_at, tokens.c.id)
)
_BY_SECRET = _TOKENS.where(tokens.c.secret_hash == bindparam("secret_hash"))


def secret_hash(secret: bytes) -> bytes:
    return sha256(secret).digest()


async def find_tokens(tx: Tx, *conditions: ColumnElement[bool]) -> list[Token]:
    return list(map(_token_of, await tx.execute(_TOKENS.where(*conditions))))


def _token_of(row: Row[Any]) -> Token:
    fields = {str(name): value for name, value in row._asdict().items()}
    info = msgspec.convert(fields | {"grants": row.grants + (row.mapped or [])}, TokenInfo)
    grants = info.grants
    if row.handed_down:
        # Whoever has the machine now can read its token, which must not show them what came before.
        grants = [
            replace(grant, owner=row.owner or "")
            if grant.scope in READING_SCOPES and grant.source_instance_id == info.machine
            else grant
            for grant in grants
        ]
    return Token(
        row.tenant_id,
        row.epoch,
        info,
        row.secret_hash,
        grants,
        row.sign_in,
        row.awaits_scrub,
        row.rules_generation,
    )


async def tenant_id_of(tx: Tx, name: str) -> int:
    tenant_id: int | None = await tx.scalar(select(tenants.c.id).where(tenants.c.name == name))
    if tenant_id is None:
        raise NotFound(f"no tenant is named {name}")
    return tenant_id


_TRUST_SECONDS = 0.5
"""How long a look-up is believed, and so the longest that a revoked token can still work."""


class Authenticator:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._lookups: dict[bytes, tuple[float, asyncio.Task[Token]]] = {}

    async def token_of(self, secret: bytes) -> Token:
        """The token, even if it is revoked or expired: `Token.acting_as` refuses those."""
        return await self.token_by_hash(secret_hash(secret))

    async def token_by_hash(self, digest: bytes, *, afresh: bool = False) -> Token:
        lookup = self._lookups.get(digest)
        if afresh or lookup is None or lookup[0] < monotonic():
            # Other requests await it too, so it must not wait for a turn in this one's lane.
            loading = asyncio.create_task(self._load(digest), context=Context())
            lookup = self._lookups[digest] = monotonic() + _TRUST_SECONDS, loading
        task = lookup[1]
        return task.result() if task.done() else await asyncio.shield(task)

    def forget(self) -> None:
        self._lookups.clear()

    async def forget_everywhere(self) -> None:
        """Returns when no process believes a look-up that began before the call."""
        self.forget()
        await asyncio.sleep(_TRUST_SECONDS)

    async def _load(self, digest: bytes) -> Token:
        try:
            # Not from the main pool: writes that wait to commit may hold all of it.
            for row in await self._db.single.execute(_BY_SECRET, {"secret_hash": digest}):
                return _token_of(row)
            raise Unauthenticated("the token is not known")
        except BaseException:
            # Only real tokens are remembered, so guesses cannot fill the memory.
            self._lookups.pop(digest, None)
            raise
