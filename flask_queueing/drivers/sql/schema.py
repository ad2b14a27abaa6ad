"""Creating and upgrading the tables, and telling whether they fit this code."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateSchema, CreateTable

from ...errors import SchemaError
from .driver import SqlDriver
from .tables import Tables

VERSION = 1
_KEY = "schema"  # absent where `create_all` or Alembic made the tables

Part = sa.Table | sa.Column[Any] | sa.Index


def missing_parts(driver: SqlDriver, *, indexes: bool = False) -> list[str]:
    """What this code needs and the database lacks. Without an index it works, but slowly."""
    parts = driver.link.run(
        lambda connection: _compare(connection, driver.tables_at_home(connection))
    )
    return [_name(part) for part in parts if indexes or not isinstance(part, sa.Index)]


def check(driver: SqlDriver, *, indexes: bool = False) -> None:
    if missing := missing_parts(driver, indexes=indexes):
        raise SchemaError(
            f"{driver.address} lacks {', '.join(missing)}. Run `flask queue migrate`."
        )
    if (driver.get(_KEY, int) or VERSION) > VERSION:
        raise SchemaError("The queue's tables are from a later release. Upgrade flask-queueing.")


def migrate(driver: SqlDriver) -> list[str]:
    """Create what is missing, and return its names. Several processes may do so at once."""

    def create(connection: sa.Connection) -> list[str]:
        tables = driver.tables_at_home(connection)
        with driver.dialect.migrating(connection):
            parts = _compare(connection, tables)
            # Releases only ever add columns that may be null.
            if alien := [_name(p) for p in parts if isinstance(p, sa.Column) and not p.nullable]:
                raise SchemaError(
                    f"{driver.address} has a table that is not the queue's: it lacks "
                    f"{', '.join(alien)}. Rename that table."
                )
            if parts and driver.dialect.has_schemas:
                _create_schema(connection, tables.jobs.schema)
            for part in parts:
                _create(connection, part)
        return list(map(_name, parts))

    created = driver.link.run(create, atomic=True)
    check(driver)
    driver.transact(lambda tx: tx.put(_KEY, VERSION))
    return created


def _compare(connection: sa.Connection, tables: Tables) -> list[Part]:
    inspector = sa.inspect(connection)
    missing: list[Part] = []
    for table in tables:
        if not inspector.has_table(table.name, table.schema):
            missing.append(table)
            continue
        columns = {column["name"] for column in inspector.get_columns(table.name, table.schema)}
        indexes = {index["name"] for index in inspector.get_indexes(table.name, table.schema)}
        missing += [column for column in table.columns if column.name not in columns]
        missing += sorted(
            (index for index in table.indexes if index.name not in indexes), key=_name
        )
    return missing


def _create_schema(connection: sa.Connection, name: str | None) -> None:
    """The app's metadata may name a schema that only stands in for those of its tenants."""
    if name is not None and not sa.inspect(connection).has_schema(name):
        connection.execute(CreateSchema(name))


def _create(connection: sa.Connection, part: Part) -> None:
    if isinstance(part, sa.Column):
        table = connection.dialect.identifier_preparer.format_table(part.table)
        column = CreateColumn(part).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column}")
        return
    if isinstance(part, sa.Index):
        connection.execute(CreateIndex(part))
        return
    connection.execute(CreateTable(part))
    for index in part.indexes:
        connection.execute(CreateIndex(index))


def _name(part: Part) -> str:
    return f"{part.table.name}.{part.name}" if isinstance(part, sa.Column) else str(part.name)
