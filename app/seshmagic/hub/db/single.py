"""Runs one prebuilt SELECT straight on asyncpg, for reads whose time SQLAlchemy's execution would triple."""

from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import asyncpg
import msgspec
from sqlalchemy import JSON, Row, Select
from sqlalchemy.dialects.postgresql.asyncpg import dialect


class _Compiled(NamedTuple):
    sql: str
    defaults: dict[str, object]
    """Every parameter, in the order of its placeholder."""
    row: Callable[[list[Any]], Any]
    json_columns: list[int]


class Single:
    """Has the `execute` of a `Tx`. A statement is its own snapshot, and needs no connection of yours."""

    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._pool = pool

    async def execute(self, statement: Select[Any], parameters: Mapping[str, object]) -> list[Row[Any]]:
        """`statement` must be built once. Its rows are named tuples."""
        sql, defaults, row, json_columns = _compile(statement)
        arguments = [parameters.get(name, default) for name, default in defaults.items()]
        found = [list(record) for record in await self._pool.fetch(sql, *arguments)]
        for values in found:
            for index in json_columns:
                values[index] = values[index] and msgspec.json.decode(values[index])
        return list(map(row, found))


@lru_cache(maxsize=64)
def _compile(statement: Select[Any]) -> _Compiled:
    compiled = statement.compile(dialect=dialect())  # type: ignore[no-untyped-call]
    columns = statement.selected_columns
    return _Compiled(
        compiled.string,
        {name: compiled.binds[name].value for name in compiled.positiontup or ()},
        namedtuple("SingleRow", columns.keys())._make,  # type: ignore[attr-defined]
        [index for index, column in enumerate(columns) if isinstance(column.type, JSON)],
    )
