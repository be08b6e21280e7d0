"""How a person names a session: by its harness and the start of its id."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from seshmagic.cli import options
from seshmagic.cli.output import remark
from seshmagic.client.hub import HubClient
from seshmagic.protocol.errors import Forbidden, NotFound, Problem

T = TypeVar("T")

_MOST_COPIES = 100
_NAMED_IDS = 5

harness_argument = click.argument("harness", help="claude, codex, cursor, grok, gemini, opencode.")
id_argument = click.argument("session_id", metavar="ID", help="The session's id, or its start.")
version_option = click.option(
    "--version", "content_hash", metavar="HASH", help="A version's content hash. Default: the latest."
)
one_session = options.together(harness_argument, id_argument, options.source, version_option)
"""A command gets `session_id`, and the rest as a `Narrowing`."""


def read_by_prefix(hub: HubClient, read: Callable[..., T], given: str, **settings: Any) -> T:
    """`read(ID, **settings)`, where `given` is the id, or else the start of exactly one."""
    try:
        return read(given, **settings)
    except NotFound:
        whole = complete_id(hub, given, settings.get("harness"), settings.get("source_instance_id"))
        if whole == given:
            raise
    return read(whole, **settings)


def complete_id(hub: HubClient, given: str, harness: str | None, source: str | None) -> str:
    """`given` itself, unless the hub holds just one session whose id starts so."""
    try:
        found = list(hub.sessions.list(limit=_MOST_COPIES, id_prefix=given, source_instance_id=source))
    except Forbidden:  # A token that only fetches raw bytes cannot list.
        return given
    ids = sorted({each.session_id for each in found if harness in (None, each.harness)})
    if found and not ids:
        raise Problem(f"no {harness} session has that id, but {found[0].harness} has {found[0].session_id}")
    if not ids or given in ids:
        return given
    if len(ids) > 1 or len(found) == _MOST_COPIES:
        raise Problem(f"several sessions start with {given}; give more of one: {', '.join(ids[:_NAMED_IDS])}")
    remark(f"{given} is the start of {ids[0]}.")
    return ids[0]
