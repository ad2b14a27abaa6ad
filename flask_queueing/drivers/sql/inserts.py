"""INSERTs that cost little per row. Both kinds are called with a connection and a list of rows."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa


class Prepared:
    """Compiled once. The values are plain, so they go to the database driver as they are."""

    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        schemas = engine.get_execution_options().get("schema_translate_map")
        compiled: Any = insert.compile(
            engine,
            column_keys=list(columns),
            schema_translate_map=schemas,
            render_schema_translate=bool(schemas),
        )
        self._sql = str(compiled)
        self._in_order = itemgetter(*compiled.positiontup) if compiled.positional else None

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        connection.exec_driver_sql(
            self._sql, list(map(self._in_order, rows)) if self._in_order else rows
        )


class InsertArrays:
    """One statement with an array for each column, where `executemany` would send one per row."""

    def __init__(self, insert: sa.Insert, columns: Sequence[str], engine: sa.Engine) -> None:
        self._columns = columns
        arrays = (sa.bindparam(f"{c}s", type_=sa.ARRAY(_plain(insert.table.c[c]))) for c in columns)
        self._insert = insert.from_select(columns, sa.select(*map(sa.func.unnest, arrays)))

    def __call__(self, connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
        connection.execute(self._insert, {f"{c}s": [row[c] for row in rows] for c in self._columns})


def _plain(column: sa.ColumnElement[Any]) -> Any:
    """An array's type cannot carry a collation."""
    return sa.Text() if isinstance(column.type, sa.String) else column.type
