"""MariaDB and MySQL."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from .base import (
    LONGEST_LOCK_WAIT,
    LONGEST_PAUSE,
    Connect,
    Control,
    Dialect,
    Fault,
    Outlook,
    is_new_lock_wait,
    run_raw,
    size_of,
)

_CONFLICTS = {1020, 1213}  # A row has changed since the snapshot; a deadlock.
_READ_ONLY = {1036, 1290, 1792, 1836, 1874}
_LOCK_WAIT_TIMEOUT = 1205
_PACKET_TOO_LARGE = 1153
_OUTAGES = {
    *(3, 1021, 1026, 1030, 1114, 1180, 1181, 1598),  # The disk is full, or failing.
    *(1037, 1038, 1041, 1135, 1206, 1637),  # The server is out of memory or threads.
    *(1040, 1203, 1226),  # It has too many connections.
    *(1223, 1412, 3572),  # A lock is in the way, or a table is being altered.
    *(1317, 1927, 1969, 3024),  # The statement was killed, or timed out.
    *(1047, 1053, 3100, 3101),  # The server or its cluster is starting, stopping or split.
    *(1152, *range(1154, 1162), 2002, 2003, 2006, 2013, 2055, 4031),  # The connection broke.
}
_SMALLEST_PACKET_LIMIT = 16_384  # The server's buffer always takes this much.
_LONGEST_JOINED_INSERT = 1_024_000  # PyMySQL joins the rows of an INSERT up to this length.
_MIGRATION_LOCK = "'flask_queueing.migrate'"

_OUTLOOK = """
    SELECT DATABASE(), COUNT(*) FROM information_schema.tables
    WHERE table_schema = DATABASE() AND table_name = 'queue_jobs'
"""


class MySql(Dialect):
    """What they call a database is a schema here, and `USE` picks one."""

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

    def set_up(self, raw: Any, notes: dict[str, Any]) -> Control:
        # The default level locks the gaps between rows, which makes workers deadlock.
        run_raw(raw, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        settings = {
            "autocommit": 1,
            "innodb_lock_wait_timeout": LONGEST_LOCK_WAIT,  # for rows
            "lock_wait_timeout": LONGEST_LOCK_WAIT,  # for tables
            "net_read_timeout": LONGEST_PAUSE,  # for a client that freezes inside a statement
            "net_write_timeout": LONGEST_PAUSE,
        }
        run_raw(raw, "SET " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
        version, usual_wait = run_raw(raw, "SELECT VERSION(), @@wait_timeout")
        if "MariaDB" in version:
            run_raw(raw, f"SET idle_transaction_timeout = {LONGEST_PAUSE}")
            return Control(("START TRANSACTION",))
        # MySQL can only time out idle connections, so that limit is short while a transaction is
        # open. With autocommit off, the next statement begins one.
        restore = f"SET autocommit = 1, wait_timeout = {usual_wait}"
        return Control(
            begin=(f"SET autocommit = 0, wait_timeout = {LONGEST_PAUSE}",),
            commit=("COMMIT", restore),
            rollback=("ROLLBACK", restore),
        )

    def limit_lock_waits(
        self, connection: sa.Connection, control: Control, seconds: float | None
    ) -> Control:
        if is_new_lock_wait(connection, seconds):
            wait = LONGEST_LOCK_WAIT if seconds is None else math.ceil(seconds)
            connection.exec_driver_sql(f"SET innodb_lock_wait_timeout = {wait}")
        return control

    @contextmanager
    def migrating(self, connection: sa.Connection) -> Iterator[None]:
        # Each DDL statement commits, so the lock has to be one that outlasts the transaction.
        while not connection.exec_driver_sql(f"SELECT GET_LOCK({_MIGRATION_LOCK}, 1)").scalar():
            pass
        try:
            yield
        finally:
            if not connection.invalidated:
                connection.exec_driver_sql(f"DO RELEASE_LOCK({_MIGRATION_LOCK})")

    def outlook(self, connection: sa.Connection) -> Outlook:
        current, has_tables = connection.exec_driver_sql(_OUTLOOK).one()
        is_default = current == connection.engine.url.database
        return Outlook(current if has_tables else None, current, is_default)

    def current_schema(self, connection: sa.Connection) -> str | None:
        return connection.exec_driver_sql("SELECT DATABASE()").scalar()

    def fault(self, error: sa.exc.DBAPIError) -> Fault:
        code = next(iter(error.orig.args), None) if error.orig else None
        if code in _CONFLICTS:
            return Fault.CONFLICT
        if code == _LOCK_WAIT_TIMEOUT:
            return Fault.LOCKED
        if code in _READ_ONLY:
            return Fault.READ_ONLY
        if code == _PACKET_TOO_LARGE:
            return Fault.TOO_LARGE
        return Fault.OUTAGE if code in _OUTAGES else Fault.REFUSAL

    def size_limit_passed(self, error: sa.exc.DBAPIError, connect: Connect) -> str | None:
        # Escaping can double the size of a value, and a character takes up to four bytes.
        if not error.statement or 4 * size_of(error.params) < _SMALLEST_PACKET_LIMIT:
            return None
        rows: Any = error.params if error.ismulti else [error.params]
        with connect() as connection:
            limit = connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one()
            with closing(connection.connection.cursor()) as cursor:
                sizes = [_size_as_sent(cursor, error.statement, row) for row in rows]
        if re.match(r"\s*INSERT", error.statement):
            sizes.append(min(sum(sizes), _LONGEST_JOINED_INSERT))
        return f"max_allowed_packet, which is {limit} bytes" if max(sizes) + 1 >= limit else None


def _size_as_sent(cursor: Any, statement: str, row: Any) -> int:
    if not hasattr(cursor, "mogrify"):
        return len(statement) + size_of(row)
    return len(cursor.mogrify(statement, row).encode(errors="surrogateescape"))
