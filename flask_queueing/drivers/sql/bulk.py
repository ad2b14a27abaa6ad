"""Statements that cost little per row. Each is called with a connection and a list of rows.

PostgreSQL gets one statement with an array for each column. psycopg's `executemany` would be
slower, and would pipeline, where no timeout frees the row locks of a client that has frozen.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

Keys = Mapping[str, sa.ColumnElement[Any]]

# Our statements name their schema, and no connection's map may send them elsewhere.
AS_WRITTEN: Any = {"schema_translate_map": None}


class Prepared:
    """An INSERT compiled once. Its values are plain, so they go to the driver as they are."""

    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        compiled: Any = insert.compile(engine, column_keys=list(columns))
        self._sql = str(compiled)
        self._in_order = itemgetter(*compiled.positiontup) if compiled.positional else None

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> int:
        """Returns how many rows were inserted."""
        parameters = list(map(self._in_order, rows)) if self._in_order else rows
        return connection.exec_driver_sql(self._sql, parameters).rowcount


class UpdateRows:
    """`keys` names the values that find each row, and `columns` those that are set."""

    def __init__(self, table: sa.Table, keys: Keys, columns: Sequence[str]) -> None:
        self._update = table.update().where(*(c == sa.bindparam(name) for name, c in keys.items()))

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        connection.execute(self._update, rows, execution_options=AS_WRITTEN)


class _Arrays:
    """A statement that takes an array for each column."""

    _statement: sa.Executable

    def _rows(self, columns: Keys) -> Any:
        """A SELECT that turns the arrays back into rows."""
        self._names = list(columns)
        return sa.select(
            *(
                sa.func.unnest(sa.bindparam(f"{name}s", type_=sa.ARRAY(_plain(column)))).label(name)
                for name, column in columns.items()
            )
        )

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        arrays = {f"{name}s": [row[name] for row in rows] for name in self._names}
        connection.execute(self._statement, arrays, execution_options=AS_WRITTEN)


class InsertArrays(_Arrays):
    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        rows = self._rows({name: insert.table.c[name] for name in columns})
        self._statement = insert.from_select(columns, rows)


class UpdateArrays(_Arrays):
    def __init__(self, table: sa.Table, keys: Keys, columns: Sequence[str]) -> None:
        new = self._rows({**keys, **{name: table.c[name] for name in columns}}).subquery().c
        update = table.update().where(*(column == new[name] for name, column in keys.items()))
        self._statement = update.values({name: new[name] for name in columns})


def _plain(column: sa.ColumnElement[Any]) -> Any:
    """An array's type cannot carry a collation."""
    return sa.Text() if isinstance(column.type, sa.String) else column.type
