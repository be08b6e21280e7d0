"""The people of a tenant, the sources that they own, and how they sign in."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType

from seshmagic.protocol.ids import Email, Id, ShortId, normal_email, normal_team
from seshmagic.protocol.replies import Grant


class Assignment(Struct, forbid_unknown_fields=True):
    """What is left out stays as it is, and null clears it."""

    owner: Email | UnsetType | None = UNSET
    team: ShortId | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        self.owner = self.owner and normal_email(self.owner)
        self.team = self.team and normal_team(self.team)


class AssignedSource(Struct):
    """A `former_owner` keeps what had arrived, and their tokens on the source are `revoked`."""

    source_instance_id: str
    owner: str | None
    team: str | None
    former_owner: str | None
    revoked: list[str]


class Person(Struct):
    """`tokens` are what a removal ends: their own, their `sources`', and those they minted for nobody.

    `name` and `groups` are from their last sign-in, and `grants` are what those groups give them.
    """

    email: str
    name: str | None
    groups: list[str]
    grants: list[Grant]
    signed_in_at: datetime | None
    removed_at: datetime | None
    sources: list[str]
    teams: list[str]
    tokens: list[str]


class Removal(Struct):
    """`kept` are tokens that they minted, and that other people or machines hold."""

    email: str
    removed_at: datetime
    revoked: list[str]
    sources: list[str]
    kept: list[str]


class Provider(Struct):
    """A tenant's OpenID Connect provider. `hub_url` is the hub as browsers reach it.

    `grants` and `teams` are by group: what its members may do, and the team that their machines join.
    With `domains`, only emails in those may sign in.
    """

    issuer: str
    client_id: ShortId
    hub_url: str | None = None
    domains: list[ShortId] = []
    scopes: list[ShortId] = []
    groups_claim: ShortId = "groups"
    grants: dict[Id, list[Grant]] = {}
    teams: dict[Id, ShortId] = {}


class SignInMethods(Struct):
    """Whether any tenant of a hub has a provider."""

    provider: bool


def approval_code(key: str) -> str:
    """What a terminal and a browser both show of the hash of a token that awaits approval."""
    return f"{key[:4]}-{key[4:8]}".upper()
