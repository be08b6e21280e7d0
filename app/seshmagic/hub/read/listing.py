"""Lists sessions by their envelopes, and writes stored versions out as envelopes."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import msgspec
from sqlalchemy import (
    ColumnElement,
    FromClause,
    Integer,
    Select,
    exists,
    literal_column,
    or_,
    tuple_,
)

from seshmagic.filters import SessionFilter
from seshmagic.hub.catalog.copies import stands_for
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.database import select_as
from seshmagic.hub.core.queries import Time, read_cursor, write_cursor
from seshmagic.hub.read.view import View
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.replies import Page


def stored_header(version: "Version | Listed") -> dict[str, Any]:
    """The envelope as it was sent, without `raw`, with the copy's tags and what the hub knows of it."""
    header: dict[str, Any] = msgspec.json.decode(version.header)
    if version.tags:
        header["metadata"] = (header.get("metadata") or {}) | {"tags": version.tags}
    elif header.get("metadata") and header["metadata"].get("tags", ()) is None:
        del header["metadata"]["tags"]
    return header | {
        "content_hash": format_hash(version.content_hash),
        "stored_content_hash": format_hash(version.stored_hash),
        "harness": version.harness,
        "source_instance_id": version.source,
        "size_bytes": version.size_bytes,
    }


Filter = TypeVar("Filter", bound=SessionFilter)
Conditions = Callable[[View, Filter, FromClause], list[ColumnElement[bool]]]


class Listed(NamedTuple):
    """What a list needs of a copy's latest version."""

    header: bytes
    content_hash: bytes
    stored_hash: bytes
    size_bytes: int
    key: UUID
    last_activity_at: datetime
    tags: list[str]
    harness: str
    source: str | None
    session_id: str


def page_of(rows: Sequence[Listed], limit: int) -> Page[dict[str, Any]]:
    page = rows[:limit]
    return Page(
        [listed_header(row) for row in page],
        write_cursor((page[-1].last_activity_at, str(page[-1].key))) if len(rows) > limit else None,
    )


async def is_outdated(view: View, items: list[dict[str, Any]]) -> bool:
    """A batch upload that is nobody's is listed until it is compared, so only a list with one can change."""
    return any(item["source_instance_id"] is None for item in items) and await view.refresh_copies()


def listed_header(version: Version | Listed) -> dict[str, Any]:
    """Names a fork by its own id. Only the whole envelope keeps its parent's, if it was sent under that."""
    return stored_header(version) | {"session_id": version.session_id}


def listing(view: View, wanted: Filter, conditions: Conditions[Filter]) -> Select[Any]:
    """Rows of `Listed`, most recently active first, without batch uploads that another copy stands for."""
    copies, twins = view.latest_versions, view.copies
    twin = exists().where(stands_for(twins, copies), *conditions(view, wanted, twins))
    query = select_as(Listed, copies).where(or_(~copies.c.is_batch, ~twin), *conditions(view, wanted, copies))
    if wanted.cursor is not None:
        position = read_cursor(wanted.cursor, tuple[Time, UUID])
        query = query.where(tuple_(copies.c.last_activity_at, copies.c.key) < position)
    # With the limit as a parameter, PostgreSQL would plan the statement again for every page.
    limit = literal_column(str(wanted.limit + 1), Integer)
    return query.order_by(copies.c.last_activity_at.desc(), copies.c.key.desc()).limit(limit)
