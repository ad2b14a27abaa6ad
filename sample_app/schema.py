"""Bringing the database of an older shop up to date. A larger app would use Flask-Migrate."""

import sqlalchemy as sa
from flask import current_app

from .extensions import db
from .models import Order

TABLE = Order.__tablename__


def upgrade_if_reachable() -> None:
    """A worker must be able to start during an outage, and so this does not raise for one."""
    try:
        upgrade()
    except sa.exc.OperationalError as error:
        problem = "The shop's tables could not be checked. If they are old, run flask init-db. %s"
        current_app.logger.warning(problem, error.orig)
    finally:
        db.engine.dispose()  # A server that forks must not pass this connection on.


def upgrade() -> None:
    """Each release so far has only added columns that may be null to the orders."""
    for column in missing_columns():
        definition = sa.schema.CreateColumn(column).compile(db.engine)
        try:
            with db.engine.begin() as connection:
                connection.exec_driver_sql(f"ALTER TABLE {TABLE} ADD COLUMN {definition}")
        except sa.exc.DBAPIError:
            # The web server and the workers start together, so another may have added it.
            if column.name in {each.name for each in missing_columns()}:
                raise


def missing_columns() -> list[sa.Column[object]]:
    inspector = sa.inspect(db.engine)
    if not inspector.has_table(TABLE):
        return []  # `flask init-db` will make the whole table.
    present = {column["name"] for column in inspector.get_columns(TABLE)}
    return [each for each in db.metadata.tables[TABLE].columns if each.name not in present]
