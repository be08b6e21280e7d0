"""Inserts a few rows into several tables with one statement, since a round trip costs more than a row."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import Any

from sqlalchemy import ColumnElement, Executable, Interval, Table, bindparam, func, insert

from seshmagic.hub.db.database import Tx

_MOST_ROWS = 8
"""Bounds both the memory that waiting rows hold and the number of distinct statements."""

_Row = tuple[Table, Mapping[str, Any]]
_Shape = tuple[tuple[Table, tuple[tuple[str, bool], ...]], ...]

_waiting: dict[Tx, list[_Row]] = {}


@asynccontextmanager
async def inserting_together(tx: Tx) -> AsyncIterator[None]:
    """Inside, `insert_rows` may wait until the end, so nothing there may read what it inserts."""
    rows = _waiting[tx] = []
    try:
        yield
    finally:
        del _waiting[tx]
    await _write(tx, rows)


async def insert_rows(tx: Tx, table: Table, rows: Iterable[Mapping[str, Any]]) -> None:
    """A `timedelta` stands for that long after the database's present time."""
    waiting = _waiting.get(tx, [])
    for row in rows:
        if len(waiting) == _MOST_ROWS:
            await _write(tx, waiting)
        waiting.append((table, row))
    if tx not in _waiting:
        await _write(tx, waiting)


async def _write(tx: Tx, rows: list[_Row]) -> None:
    if rows:
        shape = tuple(
            (table, tuple([(name, type(value) is timedelta) for name, value in row.items()]))
            for table, row in rows
        )
        values = (value for _, row in rows for value in row.values())
        await tx.execute(_statement(shape), {f"v{number}": value for number, value in enumerate(values)})
        rows.clear()


@lru_cache(maxsize=256)
def _statement(shape: _Shape) -> Executable:
    numbers = count()

    def value(table: Table, name: str, is_delay: bool) -> ColumnElement[Any]:
        parameter = bindparam(f"v{next(numbers)}", type_=Interval() if is_delay else table.c[name].type)
        return func.now() + parameter if is_delay else parameter

    # One insert for each row: SQLAlchemy would compile an insert of several rows anew at every use.
    *others, last = (
        insert(table).values({name: value(table, name, is_delay) for name, is_delay in columns}).inline()
        for table, columns in shape
    )
    return last.add_cte(*(other.cte() for other in others))
