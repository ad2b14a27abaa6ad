"""Creating the tables, and telling whether they fit this code."""

import sqlalchemy as sa

from ...errors import SchemaError
from .driver import SqlDriver

VERSION = 1
_KEY = "schema"  # absent where `create_all` or Alembic made the tables


def missing_parts(driver: SqlDriver) -> list[str]:
    """The tables and columns that this code needs and the database lacks."""

    def compare(connection: sa.Connection) -> list[str]:
        inspector, missing = sa.inspect(connection), []
        for table in driver.tables:
            if not inspector.has_table(table.name, table.schema):
                missing.append(table.name)
                continue
            found = {column["name"] for column in inspector.get_columns(table.name, table.schema)}
            missing += [str(column) for column in table.columns if column.name not in found]
        return missing

    return driver.link.run(compare)


def check(driver: SqlDriver) -> None:
    if missing := missing_parts(driver):
        raise SchemaError(
            f"{driver.address} lacks {', '.join(missing)}. Run `flask queue migrate`."
        )
    if (driver.get(_KEY, int) or VERSION) > VERSION:
        raise SchemaError("The queue's tables are from a later release. Upgrade flask-queueing.")


def migrate(driver: SqlDriver) -> list[str]:
    """Create what is missing, and return its names."""
    missing = missing_parts(driver)
    if columns := [name for name in missing if "." in name]:
        raise SchemaError(
            f"{driver.address} has a table that is not the queue's: it lacks "
            f"{', '.join(columns)}. Rename that table."
        )

    def create(connection: sa.Connection) -> None:
        for table in driver.tables:
            table.create(connection, checkfirst=True)

    driver.link.run(create, atomic=True)
    check(driver)
    driver.transact(lambda tx: tx.put(_KEY, VERSION))
    return missing
