"""Where the databases differ. `base.py` lists the differences, and each database has a file."""

import sqlalchemy as sa

from ....errors import ConfigurationError
from .base import Dialect
from .mysql import MySql
from .postgres import Postgres
from .sqlite import Sqlite

__all__ = ["Dialect", "dialect_of"]


def dialect_of(engine: sa.Engine) -> Dialect:
    match engine.dialect.name:
        case "sqlite":
            return Sqlite()
        case "postgresql":
            return Postgres(engine.dialect.driver)
        case "mysql" | "mariadb":
            return MySql()
    raise ConfigurationError(
        f"The queue cannot use {engine.dialect.name}. Use SQLite, PostgreSQL, MariaDB or MySQL, "
        "or leave `db` out of Queueing()."
    )
