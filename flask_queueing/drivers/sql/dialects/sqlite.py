"""SQLite: one file, one writer, and no server."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from .base import Connect, Control, Dialect, Fault, is_new_lock_wait, outside_the_pool

_BEGIN = "BEGIN IMMEDIATE"
_USUAL_WAIT = "flask_queueing.busy_timeout"  # in a connection's notes
_OUTAGES = {
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
}


class Sqlite(Dialect):
    """A transaction takes the file's write lock as it begins, so no row needs a lock."""

    clock = sa.bindparam("clock", callable_=time.time, type_=sa.Double)
    locks_rows = False
    has_own_clock = False
    has_schemas = False
    _insert = staticmethod(sqlite.insert)

    def listed(self, column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        # With a parameter for each item, every length would be another large cached statement.
        items = sa.func.json_each(sa.bindparam(name, type_=sa.JSON)).table_valued("value")
        return column.in_(sa.select(items.c.value))

    def prepare(self, engine: sa.Engine) -> None:
        # Left to Python, a savepoint that comes first opens a transaction that its release ends.
        sa.event.listen(engine, "savepoint", lambda connection, _: self.join(connection))

    def join(self, connection: sa.Connection) -> None:
        raw: Any = connection.connection.dbapi_connection
        if not raw.in_transaction:
            raw.execute(_BEGIN)

    def set_up(self, raw: Any, notes: dict[str, Any]) -> Control:
        if getattr(raw, "autocommit", None) is False:
            raw.autocommit = True  # Python 3.12's switch overrides the one that SQLAlchemy sets.
        notes[_USUAL_WAIT] = raw.execute("PRAGMA busy_timeout").fetchall()[0][0]
        return Control((_BEGIN,))

    def limit_lock_waits(
        self, connection: sa.Connection, control: Control, seconds: float | None
    ) -> Control:
        if is_new_lock_wait(connection, seconds):
            wait = connection.info[_USUAL_WAIT] if seconds is None else round(seconds * 1000)
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait}").close()
        return control

    def fault(self, error: sa.exc.DBAPIError) -> Fault:
        if (code := _code_of(error.orig)) is None:  # Not every module for SQLite gives one.
            is_outage = isinstance(error, sa.exc.OperationalError)
        elif code == sqlite3.SQLITE_BUSY:
            return Fault.LOCKED
        else:
            is_outage = code in _OUTAGES
        return Fault.OUTAGE if is_outage else Fault.REFUSAL

    def listen(self, connect: Connect, wake: Callable[[str], None], stop: threading.Event) -> None:
        seen, changes = None, deque([0.0] * 4, maxlen=4)
        with outside_the_pool(connect) as raw:
            while not stop.is_set():
                # The version changes whenever another connection commits.
                if (version := raw.execute("PRAGMA data_version").fetchall()) != seen:
                    seen = version
                    changes.append(time.monotonic())
                    wake("")
                # Look more often while the database is in use.
                time.sleep(0.005 if time.monotonic() - changes[0] < 0.9 else 0.025)


def switch_to_wal(raw: Any, patience: float) -> bool:
    """In WAL mode, readers and the writer do not block each other. The file keeps the mode.

    False if the file was locked for all of `patience` seconds. A read-only one is left as it is.
    """
    if getattr(raw, "autocommit", None) is False:  # Python 3.12's mode, always in a transaction
        raw.autocommit = True
        try:
            return switch_to_wal(raw, patience)
        finally:
            raw.autocommit = False
    deadline = time.monotonic() + patience
    while True:
        try:
            raw.execute("PRAGMA journal_mode=WAL").fetchall()
            return True
        except sqlite3.OperationalError as error:
            if _code_of(error) == sqlite3.SQLITE_READONLY:
                return True
            if _code_of(error) != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)  # Switching modes does not always wait for a lock, as statements do.


def _code_of(error: BaseException | None) -> int | None:
    """The low byte is the kind of error, and the rest is detail."""
    code = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF
