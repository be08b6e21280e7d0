"""Manages tokens, sources and people through the hub's own database, or else over HTTP as an admin."""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from seshmagic.cli.hub import connect, hub_flags
from seshmagic.cli.operator.database import chosen_tenant, operate
from seshmagic.client.login import find_login, is_loopback, resolve_login
from seshmagic.protocol.errors import Problem

if TYPE_CHECKING:
    from seshmagic.client.administration import Administration
    from seshmagic.hub.core.access import Caller
    from seshmagic.hub.core.context import Hub
    from seshmagic.protocol.administration import IssuedToken, NewToken, Retirement
    from seshmagic.protocol.people import AssignedSource, Assignment, Person, Removal
    from seshmagic.protocol.replies import TokenInfo

T = TypeVar("T")


@contextmanager
def administrator(tenant: str | None, url: str | None = None) -> Iterator["Administration | _Operator"]:
    """`url` stands in for the flag, in a command whose `--url` means something else."""
    flags = hub_flags()
    flags.setdefault("url", url)
    if not (flags["url"] or flags["token"]) and _is_operator():
        yield _Operator(tenant)
        return
    with connect(resolve_login(**flags)) as hub:
        if tenant is not None and (own := hub.whoami().tenant) != tenant:
            raise Problem(f"the token manages tenant {own}, not {tenant}: use a token of that tenant")
        yield hub.admin


def _is_operator() -> bool:
    if os.environ.get("SESHMAGIC_DATABASE_URL") or (os.environ.get("SESHMAGIC_DATA_DIR") and _has_cluster()):
        return True
    # A hub that was once tried out here must not take the commands meant for the one that is logged in to.
    if os.environ.get("SESHMAGIC_URL"):
        return False
    login = find_login()
    return login is None or (is_loopback(login.url) and _has_cluster())


def _has_cluster() -> bool:
    try:
        from seshmagic.hub.core.embedded.cluster import cluster_exists
        from seshmagic.hub.core.environment import data_directory
    except ModuleNotFoundError:  # The small install cannot run a hub.
        return False
    return cluster_exists(data_directory())


class _Operator:
    """`Administration`, on the database. Without a tenant, listing and revoking cover them all."""

    def __init__(self, tenant: str | None) -> None:
        self._tenant = tenant

    def issue_token(self, new: "NewToken") -> "IssuedToken":
        from seshmagic.hub.admin.tokens import issue_token

        return self._as_admin(lambda hub, caller: issue_token(hub, caller, new))

    def list_tokens(self) -> list["TokenInfo"]:
        from seshmagic.hub.admin.tokens import tokens_of

        return operate(lambda hub: tokens_of(hub, self._tenant))

    def revoke_token(self, id_or_secret: str) -> "TokenInfo":
        from seshmagic.hub.admin.tokens import revoke_by_name

        return operate(lambda hub: revoke_by_name(hub, id_or_secret, self._tenant))

    def retire_source(self, name: str) -> "Retirement":
        from seshmagic.hub.admin.tokens import retire_source

        return self._as_admin(lambda hub, caller: retire_source(hub, caller, name))

    def assign_source(self, name: str, assignment: "Assignment") -> "AssignedSource":
        from seshmagic.hub.admin.people import assign_source

        return self._as_admin(lambda hub, caller: assign_source(hub, caller, name, assignment))

    def list_people(self) -> list["Person"]:
        from seshmagic.hub.admin.people import list_people

        return self._as_admin(list_people)

    def remove_person(self, email: str) -> "Removal":
        from seshmagic.hub.admin.people import remove_person

        return self._as_admin(lambda hub, caller: remove_person(hub, caller, email))

    def _as_admin(self, action: Callable[["Hub", "Caller"], Awaitable[T]]) -> T:
        from seshmagic.hub.admin.tenants import operator_of

        async def act(hub: "Hub") -> T:
            return await action(hub, await operator_of(hub, await chosen_tenant(hub, self._tenant)))

        return operate(act)
