"""Where the databases differ."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from ...errors import ConfigurationError

_CHANNEL = "flask_queueing"
_LONGEST_PAUSE = 6  # seconds after which a server frees the row locks of a frozen worker


class Dialect:
    """What one kind of database can do, and how its SQL is spelt."""

    begin: str
    on_connect: tuple[str, ...] = ()
    clock: sa.ColumnElement[float]
    connect_args: dict[str, Any] = {}
    locks_rows = True
    plans_by_statistics = False
    skips_through_indexes = False  # GROUP BY reads one index entry per group
    has_own_clock = True
    has_arrays = False
    updates_return_rows = True
    notify: Callable[[Any], sa.ColumnElement[Any]] | None = None  # names a queue to listeners
    _insert: Callable[[sa.Table], Any]

    def upsert(self, table: sa.Table, *columns: str) -> sa.Insert:
        """An INSERT that, where the key is taken, locks that row and overwrites `columns`."""
        insert = self._insert(table)
        changes = {name: insert.excluded[name] for name in columns}
        statement: sa.Insert = insert.on_conflict_do_update(
            index_elements=table.primary_key, set_=changes
        )
        return statement

    def insert_if_absent(self, table: sa.Table) -> sa.Insert:
        statement: sa.Insert = self._insert(table).on_conflict_do_nothing()
        return statement

    def listed(self, column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        """The column is in the list that the parameter `name` holds."""
        return column.in_(sa.bindparam(name, expanding=True))

    def among(self, column: sa.ColumnElement[str], query: Any) -> sa.ColumnElement[bool]:
        return column.in_(query)

    def prepare(self, engine: sa.Engine) -> None:
        """Adjust the app's engine, before it connects."""

    def join(self, connection: sa.Connection) -> None:
        """Get ready to read and then write in the app's transaction."""

    def is_conflict(self, error: BaseException | None) -> bool:
        """A deadlock or a serialization failure, which another try may get past."""
        return False

    def listen(self, raw: Any, wake: Callable[[str], None], stop: threading.Event) -> None:
        stop.wait()


class Sqlite(Dialect):
    begin = "BEGIN IMMEDIATE"
    clock = sa.bindparam("clock", callable_=time.time, type_=sa.Double)
    locks_rows = False
    has_own_clock = False
    _insert = staticmethod(sqlite.insert)

    def listed(self, column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        # With a parameter for each item, every length would be another large cached statement.
        items = sa.func.json_each(sa.bindparam(name, type_=sa.JSON)).table_valued("value")
        return column.in_(sa.select(items.c.value))

    def prepare(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "connect", _use_wal)
        # Left to Python, a savepoint that comes first opens a transaction that its release ends.
        sa.event.listen(engine, "savepoint", lambda connection, _: self.join(connection))

    def join(self, connection: sa.Connection) -> None:
        raw: Any = connection.connection.dbapi_connection
        if not raw.in_transaction:
            raw.execute(self.begin)

    def listen(self, raw: Any, wake: Callable[[str], None], stop: threading.Event) -> None:
        seen, changes = None, deque([0.0] * 4, maxlen=4)
        while not stop.is_set():
            # The version changes whenever another connection commits.
            if (version := raw.execute("PRAGMA data_version").fetchall()) != seen:
                seen = version
                changes.append(time.monotonic())
                wake("")
            # Look more often while the database is in use than while only heartbeats reach it.
            time.sleep(0.005 if time.monotonic() - changes[0] < 0.9 else 0.025)


def _use_wal(raw: Any, _: Any) -> None:
    if getattr(raw, "autocommit", None) is False:  # Python 3.12's mode, always in a transaction
        raw.autocommit = True
        _use_wal(raw, None)
        raw.autocommit = False
        return
    deadline = time.monotonic() + 5
    while True:
        try:
            raw.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            # Switching modes does not wait for a lock, as other statements do.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class Postgres(Dialect):
    # A queue's size swings far faster than its statistics, so hold the planner to the indexes.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; "
        "SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{_LONGEST_PAUSE}s'"
    )
    clock = sa.literal_column("date_part('epoch', statement_timestamp())", sa.Double)
    connect_args = {
        "connect_timeout": 3,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 10_000,
    }
    plans_by_statistics = True
    has_arrays = True
    notify = staticmethod(partial(sa.func.pg_notify, sa.literal_column(f"'{_CHANNEL}'")))
    _insert = staticmethod(postgresql.insert)

    def __init__(self, driver: str) -> None:
        self._driver = driver
        if not driver.startswith("psycopg"):
            self.connect_args = {}

    def listed(self, column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        # One array makes one statement, which the server can prepare, for lists of any length.
        return column == sa.any_(sa.bindparam(name, type_=postgresql.ARRAY(sa.Text)))

    def among(self, column: sa.ColumnElement[str], query: Any) -> sa.ColumnElement[bool]:
        # As a plain IN, the subquery could run again for each row, and pass its LIMIT.
        return column == sa.any_(sa.func.array(query.scalar_subquery()))

    def is_conflict(self, error: BaseException | None) -> bool:
        code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        return code in ("40P01", "40001")

    def listen(self, raw: Any, wake: Callable[[str], None], stop: threading.Event) -> None:
        if self._driver != "psycopg":
            return super().listen(raw, wake, stop)
        raw.execute(f"LISTEN {_CHANNEL}")
        wake("")
        while not stop.is_set():
            for notice in raw.notifies(timeout=1):
                wake(notice.payload)
        return None


class MySql(Dialect):
    # The default level locks the gaps between rows, which makes workers deadlock.
    on_connect = (
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        f"SET SESSION autocommit = 1 /*M! , idle_transaction_timeout = {_LONGEST_PAUSE} */",
    )
    begin = "START TRANSACTION"
    clock = sa.literal_column(
        "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)", sa.Double
    )
    connect_args = {"connect_timeout": 3, "read_timeout": 20, "write_timeout": 20}
    skips_through_indexes = True
    updates_return_rows = False

    def upsert(self, table: sa.Table, *columns: str) -> sa.Insert:
        insert = mysql.insert(table)
        return insert.on_duplicate_key_update({name: insert.inserted[name] for name in columns})

    def insert_if_absent(self, table: sa.Table) -> sa.Insert:
        return table.insert().prefix_with("IGNORE")

    def is_conflict(self, error: BaseException | None) -> bool:
        return error is not None and error.args[:1] == (1213,)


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
