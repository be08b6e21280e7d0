"""Streams rows, and goes on from a cursor with exactly those that have changed.

The hub remembers a hash of each row that an export has sent, and compares the present rows with those. So it
does not matter in which order changes commit, or why a row changed or went. A change that commits behind an
export's position differs from what is remembered, and the next export sends it.
"""

from datetime import timedelta
from hashlib import blake2b
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from sqlalchemy import ARRAY, BigInteger, Uuid, delete, exists, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic import __version__
from seshmagic.filters import ExportQuery
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, fetch, is_any
from seshmagic.hub.core.jobs import Periodic
from seshmagic.hub.core.keys import key_range
from seshmagic.hub.core.queries import read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.core.schema import exported_parts, exported_rows, exports
from seshmagic.hub.read.export_rows import EXPORTERS, Found, Slice
from seshmagic.hub.read.view import View
from seshmagic.protocol.errors import Conflict, Malformed
from seshmagic.protocol.exports import EVERY_ROW, ROWS, ExportKind, ExportPage, Row
from seshmagic.protocol.ids import Count, Text
from seshmagic.protocol.queries import parse

routes = Routes()

_KEPT = timedelta(days=90)
_KEPT_PER_TOKEN = 20
"""Of each kind. Those that were never continued go first."""
_PARTS_PER_PAGE = 500
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_GONE, _UNFINISHED = "gone", "unfinished"
"""The stamps of a part whose rows are all deleted, and of one that the next page goes on with."""

_Generation = Annotated[int, Meta(ge=0, lt=2**31)]
_parts, _rows = exported_parts.c, exported_rows.c


class _Cursor(Struct, array_like=True):
    """The reader has all up to `generation`. The later fields lead from page to page."""

    export_id: Count
    epoch: int
    kind: ExportKind
    filters: dict[str, Any]
    generation: _Generation
    making: _Generation = 0
    unindexed: int = 0
    part: UUID | None = None
    low: Annotated[int, Meta(ge=_LOWEST, le=_HIGHEST)] | None = None
    """Where `part` goes on, unless it is finished."""
    stamp: Text = ""
    """That of `part` when it was begun, so that a change in the middle is noticed next time."""


class _Part(NamedTuple):
    key: UUID
    stamp: str
    names: dict[str, Any]
    size: int


@routes.get("/v1/export/{kind}", "metadata")
async def export_rows(view: View, kind: ExportKind, query: ExportQuery) -> ExportPage[Row]:
    """Sessions, runs, requests, tools or actions. With `after`, only what is new, changed or deleted."""
    items: list[Row] = []
    if query.cursor is not None:
        cursor = _read(query.cursor, kind)
    else:
        cursor = await _begin(view, kind, query)
        if query.after is not None and cursor.generation == 0:
            items.append(ROWS[kind](EVERY_ROW, deleted=True))
    wanted = parse([*cursor.filters.items(), ("limit", query.limit)], ExportQuery)
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        ours = update(exports).where(*_named(view, cursor), exports.c.generation == cursor.making)
        if await tx.scalar(ours.values(used_at=func.now()).returning(exports.c.reach)) != _reach(view):
            raise Conflict("this export was overtaken by another from the same cursor, or by a restore")
        found, following = await _page(tx, view, wanted, cursor)
    await view.log_read(*(each.text_of for each in found if each.text_of))
    items += (each.row for each in found)
    if following:
        return ExportPage(items, write_cursor(following), None, cursor.unindexed)
    finished = _Cursor(cursor.export_id, cursor.epoch, kind, cursor.filters, cursor.making)
    return ExportPage(items, None, write_cursor(finished), cursor.unindexed)


def _read(given: str, kind: ExportKind) -> _Cursor:
    if (cursor := read_cursor(given, _Cursor)).kind != kind:
        raise Malformed(f"the cursor is of an export of {cursor.kind}")
    return cursor


def _named(view: View, cursor: _Cursor) -> list[Any]:
    """A restored database may have given the export's id to another."""
    is_same = literal(cursor.epoch == view.caller.token.epoch)
    return [
        exports.c.tenant_id == view.tenant_id,
        exports.c.id == cursor.export_id,
        exports.c.kind == cursor.kind,
        is_same,
    ]


def _reach(view: View) -> bytes:
    # The limits alone are the same for everyone who reads only their own sessions.
    seen = sorted(map(repr, view.reach.limits)), view.reach.only_owner
    return blake2b(repr(seen).encode(), digest_size=16).digest()


async def _begin(view: View, kind: ExportKind, query: ExportQuery) -> _Cursor:
    """An export that the hub has forgotten, or that a restore took back, begins again at generation 0."""
    given = msgspec.to_builtins(replace(query, after=None, limit=1)) | {
        "period": None,
        "timezone": None,
        "limit": None,
    }
    filters = {
        name: list(value) if isinstance(value, tuple) else value for name, value in given.items() if value
    }
    earlier = None if query.after is None else _read(query.after, kind)
    if earlier and filters and filters != earlier.filters:
        raise Malformed("a cursor keeps the filters of the export that it continues: leave them out")
    unindexed = await view.refresh_charges()
    await view.refresh_copies()
    if kind in ("tools", "actions"):
        unindexed = max(unindexed, await view.count_unindexed())
    async with view.hub.db.transaction() as tx:
        if earlier:
            continued = update(exports).where(
                *_named(view, earlier), exports.c.generation >= earlier.generation
            )
            continued = continued.values(generation=exports.c.generation + 1, used_at=func.now())
            for making, reach in await tx.execute(continued.returning(*exports.c["generation", "reach"])):
                if reach != _reach(view):
                    raise Malformed("the cursor came from a token that sees other sources than this one")
                return replace(earlier, making=making, unindexed=unindexed, part=None, low=None)
        owner = {"tenant_id": view.tenant_id, "actor": view.caller.actor, "kind": kind}
        kept = (
            select(exports.c.id)
            .filter_by(**owner)
            .order_by(exports.c.generation == 1, exports.c.used_at.desc())
        )
        await tx.execute(delete(exports).where(exports.c.id.in_(kept.offset(_KEPT_PER_TOKEN - 1))))
        added = await tx.execute(insert(exports).values(reach=_reach(view), **owner).returning(exports.c.id))
    return _Cursor(
        added.scalar_one(),
        view.caller.token.epoch,
        kind,
        earlier.filters if earlier else filters,
        0,
        1,
        unindexed,
    )


async def _page(
    tx: Tx, view: View, wanted: ExportQuery, cursor: _Cursor
) -> tuple[list[Found], _Cursor | None]:
    """Several small parts, or one slice of a large one."""
    if not (due := await _due_parts(tx, view, wanted, cursor)):
        return [], None
    first, low, high = due[0], _LOWEST, _HIGHEST
    if cursor.low is not None and first.key == cursor.part:
        low, due = (
            cursor.low,
            [first._replace(stamp=cursor.stamp if first.stamp == cursor.stamp else _UNFINISHED)],
        )
    if first.size > wanted.limit:
        high = min(low + 2**64 * wanted.limit // first.size, _HIGHEST)
    parts: list[_Part] = []
    size = 0
    for part in due:
        size += part.size
        if parts and size > wanted.limit:
            break
        parts.append(part)
    # A part that changed between two slices keeps the stamp that makes the next export look again.
    present = [part.key for part in parts if (first if part.key == first.key else part).stamp != _GONE]
    found = await EXPORTERS[cursor.kind].rows(tx, view, wanted, Slice(present, low, high)) if present else []
    changed = await _compare(tx, view, cursor, parts, Slice([part.key for part in parts], low, high), found)
    last = parts[-1]
    following = replace(cursor, part=last.key, low=None if high == _HIGHEST else high + 1, stamp=last.stamp)
    return changed, following


async def _due_parts(tx: Tx, view: View, wanted: ExportQuery, cursor: _Cursor) -> list[_Part]:
    """The next that have changed since they were compared, or have rows that are newer than the cursor."""
    present = EXPORTERS[cursor.kind].parts(view, wanted).subquery()
    salted = func.concat(await _salt(tx, view), present.c.stamp)
    stamp = func.left(func.encode(func.sha256(func.convert_to(salted, "UTF8")), "hex"), 24)
    first, last = key_range(view.tenant_id)
    if cursor.part is not None:
        first = max(first, UUID(int=min(cursor.part.int + (cursor.low is None), last.int)))
    ours, is_newer = _parts.export_id == cursor.export_id, _parts.generation > cursor.generation
    changed = (
        select(present.c.key, stamp, present.c.names, func.coalesce(present.c.size, 0))
        .outerjoin_from(present, exported_parts, ours & (_parts.key == present.c.key))
        .where(present.c.key.between(first, last), _parts.stamp.is_distinct_from(stamp) | is_newer)
    )
    due = await fetch(tx, _Part, changed.order_by(present.c.key).limit(_PARTS_PER_PAGE))
    if len(due) == _PARTS_PER_PAGE:
        last = due[-1].key
    gone = select(_parts.key, literal(_GONE), _parts.names, literal(0)).where(
        ours,
        _parts.key.between(first, last),
        (_parts.stamp != _GONE) | is_newer,
        ~exists().where(present.c.key == _parts.key),
    )
    due += (_Part(*row) for row in await tx.execute(gone.order_by(_parts.key).limit(_PARTS_PER_PAGE)))
    due = sorted(due, key=lambda part: part.key)[:_PARTS_PER_PAGE]
    remembered = select(_rows.part, func.count()).where(
        _rows.export_id == cursor.export_id, is_any(_rows.part, [part.key for part in due])
    )
    sizes = dict((await tx.execute(remembered.group_by(_rows.part))).all())
    return [part._replace(size=max(int(part.size), sizes.get(part.key, 0))) for part in due]


async def _salt(tx: Tx, view: View) -> str:
    """Stands for all that can change the rows of every part at once."""
    assigned, reader = view.assignments, view.also_as("read")
    teams = (
        select(assigned.c.name, assigned.c.team).where(assigned.c.team.is_not(None)).order_by(assigned.c.name)
    )
    rules = list((await view.risk_rules(tx)).by_name.values())
    state = list(map(tuple, await tx.execute(teams))), rules, reader and _reach(reader), __version__
    return blake2b(msgspec.json.encode(state), digest_size=16).hexdigest()


async def _compare(
    tx: Tx, view: View, cursor: _Cursor, parts: list[_Part], chosen: Slice, found: list[Found]
) -> list[Found]:
    """Remembers the rows that have changed, and gives those that the reader lacks."""
    secret, names = (await view.key(tx)).derive("export"), {part.key: part.names for part in parts}
    remembered = select(*_rows["part", "key", "digest", "generation"]).where(
        _rows.export_id == cursor.export_id,
        is_any(_rows.part, chosen.parts),
        _rows.key.between(chosen.low, chosen.high),
    )
    known = {
        (part, key): (digest, generation) for part, key, digest, generation in await tx.execute(remembered)
    }
    present = {(each.part, each.key) for each in found}
    deleted = [Found(*place, ROWS[cursor.kind](deleted=True)) for place in known if place not in present]
    generations, changed, lacking = dict.fromkeys(names, 0), [], []
    for each in [*found, *deleted]:
        row_id = blake2b(
            each.part.bytes + each.key.to_bytes(8, signed=True), digest_size=12, key=secret
        ).hexdigest()
        row = replace(each.row, id=row_id, **names[each.part])
        digest = (
            None
            if row.deleted
            else int.from_bytes(
                blake2b(msgspec.json.encode(row), digest_size=8, key=secret).digest(), signed=True
            )
        )
        earlier, generation = known.get((each.part, each.key), (None, 0))
        if digest != earlier:
            generation = cursor.making
            changed.append((each.part, each.key, digest))
        generations[each.part] = max(generations[each.part], generation)
        if generation > cursor.generation:
            lacking.append(each._replace(row=row))
    if changed:
        columns = zip(zip(*changed, strict=True), (Uuid, BigInteger, BigInteger), strict=True)
        arrays = (func.unnest(literal(list(values), ARRAY(kind))) for values, kind in columns)
        rows = insert(exported_rows).from_select(
            _rows.keys(), select(literal(cursor.export_id), *arrays, literal(cursor.making))
        )
        await tx.execute(
            rows.on_conflict_do_update(
                index_elements=["export_id", "part", "key"],
                set_={"digest": rows.excluded.digest, "generation": cursor.making},
            )
        )
    noted = insert(exported_parts)
    newest = func.greatest(_parts.generation, noted.excluded.generation)
    noted = noted.on_conflict_do_update(
        index_elements=["export_id", "key"], set_={"stamp": noted.excluded.stamp, "generation": newest}
    )
    await tx.execute(
        noted,
        [
            {
                "export_id": cursor.export_id,
                "key": key,
                "names": ids,
                "generation": generations[key],
                "stamp": stamp if chosen.high == _HIGHEST else _UNFINISHED,
            }
            for key, stamp, ids, _ in parts
        ],
    )
    return lacking


async def _forget_unused(hub: Hub) -> None:
    async with hub.db.transaction() as tx:
        await tx.execute(delete(exports).where(exports.c.used_at < func.now() - _KEPT))


PERIODIC = (Periodic("forget exports", _forget_unused, every_seconds=3600),)
