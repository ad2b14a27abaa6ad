"""The `database` connection: SQLite, PostgreSQL, MariaDB and MySQL, through SQLAlchemy Core."""

from .driver import SqlDriver

__all__ = ["SqlDriver"]
