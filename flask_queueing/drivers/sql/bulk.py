"""Statements that cost little per row. Each is called with a connection and a list of rows.

PostgreSQL gets one statement with an array for each column. psycopg's `executemany` would be
slower, and would pipeline, where no timeout frees the row locks of a client that has frozen.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ...support.chunks import chunks

Keys = Mapping[str, sa.ColumnElement[Any]]

# Our statements name their schema, and no connection's map may send them elsewhere.
AS_WRITTEN: Any = {"schema_translate_map": None}

_ROWS_IN_A_GROUP = 50


class Prepared:
    """An INSERT compiled once. Its values are plain, so they go to the driver as they are."""

    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        self._insert, self._columns, self._engine = insert, columns, engine
        compiled: Any = insert.compile(engine, column_keys=list(columns))
        self._sql = str(compiled)
        self._in_order = itemgetter(*compiled.positiontup) if compiled.positional else None
        # SQLite is much faster with many rows in one statement. MySQL's drivers do that themselves.
        self._makes_groups = engine.name == "sqlite" and compiled.positional

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> int:
        """Returns how many rows were inserted."""
        parameters: list[Any] = list(map(self._in_order, rows)) if self._in_order else rows
        inserted = 0
        if self._makes_groups and len(rows) >= _ROWS_IN_A_GROUP:
            groups = list(chunks(parameters, _ROWS_IN_A_GROUP))
            parameters = groups.pop() if len(rows) % _ROWS_IN_A_GROUP else []
            values = [tuple(chain.from_iterable(group)) for group in groups]
            inserted += connection.exec_driver_sql(self._sql_for_a_group, values).rowcount
        if parameters:
            inserted += connection.exec_driver_sql(self._sql, parameters).rowcount
        return inserted

    @cached_property
    def _sql_for_a_group(self) -> str:
        rows = [dict.fromkeys(self._columns, "")] * _ROWS_IN_A_GROUP
        return str(self._insert.values(rows).compile(self._engine))


class UpdateRows:
    """`keys` names the values that find each row, and `columns` those that are set."""

    def __init__(self, table: sa.Table, keys: Keys, columns: Sequence[str]) -> None:
        self._update = table.update().where(*(c == sa.bindparam(name) for name, c in keys.items()))

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        connection.execute(self._update, rows, execution_options=AS_WRITTEN)


class InsertArrays:
    """It writes the text of its arrays itself, which takes a driver several times as long."""

    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        self._columns = {name: insert.table.c[name] for name in columns}
        arrays = {
            name: sa.cast(sa.bindparam(f"{name}s", type_=sa.Text), sa.ARRAY(_plain(column)))
            for name, column in self._columns.items()
        }
        insert = insert.from_select(columns, _as_rows(arrays))
        self._insert = insert.execution_options(preserve_rowcount=True)

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> int:
        return int(self.run(connection, rows).rowcount)

    def run(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> Any:
        arrays = {f"{name}s": _array_text([row[name] for row in rows]) for name in self._columns}
        return connection.execute(self._insert, arrays, execution_options=AS_WRITTEN)


class UpdateArrays:
    """Like `UpdateRows`, with an array for each column."""

    def __init__(self, table: sa.Table, keys: Keys, columns: Sequence[str]) -> None:
        self._columns = {**keys, **{name: table.c[name] for name in columns}}
        arrays = {
            name: sa.bindparam(f"{name}s", type_=sa.ARRAY(_plain(column)))
            for name, column in self._columns.items()
        }
        new = _as_rows(arrays).subquery().c
        update = table.update().where(*(column == new[name] for name, column in keys.items()))
        self._update = update.values({name: new[name] for name in columns})

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        arrays = {f"{name}s": [row[name] for row in rows] for name in self._columns}
        connection.execute(self._update, arrays, execution_options=AS_WRITTEN)


def _as_rows(arrays: Keys) -> sa.Select[Any]:
    return sa.select(*(sa.func.unnest(array).label(name) for name, array in arrays.items()))


def _array_text(values: list[Any]) -> str:
    """Text, bytes, numbers or None, as PostgreSQL reads an array of them."""
    items = []
    for value in values:
        if isinstance(value, str):
            items.append('"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"')
        elif isinstance(value, bytes):
            items.append(rf'"\\x{value.hex()}"')
        else:
            items.append("NULL" if value is None else str(value))
    return "{" + ",".join(items) + "}"


def _plain(column: sa.ColumnElement[Any]) -> Any:
    """An array's type cannot carry a collation."""
    return sa.Text() if isinstance(column.type, sa.String) else column.type
