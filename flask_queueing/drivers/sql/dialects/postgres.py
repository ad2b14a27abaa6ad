"""PostgreSQL, through psycopg 3 or psycopg2."""

import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from ...base import Risk
from . import pgbouncer
from .base import (
    LONGEST_LOCK_WAIT,
    LONGEST_PAUSE,
    Connect,
    Control,
    Dialect,
    Fault,
    Outlook,
    is_new_lock_wait,
    outside_the_pool,
    run_raw,
    size_of,
)
from .listening import CHANNEL, pass_hints_on

# A hint may be lost, so its commit does not wait for the disk.
_HINT = f"SELECT set_config('synchronous_commit', 'off', true), pg_notify('{CHANNEL}', %s)"
_MIGRATION_LOCK = zlib.crc32(b"flask_queueing.migrate")
_LARGEST_MESSAGE = 2**30 - 1
_UNREACHABLE_THRESHOLD = 2**30  # psycopg 3 prepares a statement after so many runs.

# These are SQLSTATE codes, or the classes that they begin with.
_CONFLICTS = ("40001", "40P01")
_READ_ONLY = "25006"
_LOCK_WAIT_TIMEOUT = "55P03"
_OUTAGES = (
    "08",  # The connection broke, or a pooler has none to give.
    "25P03",  # The server has ended a transaction that sat idle,
    "25P04",  # or one that took too long.
    "40",  # It has rolled the transaction back.
    "53",  # It is out of disk, memory or connections.
    "55006",  # A table is in use.
    "57",  # It is starting or stopping, or the statement was cancelled.
    "58",  # Its disk is failing.
)

# Keys in a connection's notes
_THRESHOLD = "flask_queueing.prepare_threshold"  # as the app has configured psycopg 3
_POOLED = "flask_queueing.pooled"
_BORROWED = "flask_queueing.borrowed"  # the `Control` for one of the app's connections

# With these, a machine that vanishes inside a job's transaction loses its locks after a minute,
# and not after two hours. `tcp_user_timeout` is left alone: it would also end a job that reads a
# large result slowly. Whatever the app or the server has chosen stays.
_KEEPALIVES = """
    SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
        ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'),
        ('tcp_keepalives_count', '3')
    ) AS wanted (name, value) USING (name) WHERE source = 'default'
"""

_LIMITS_ON_TRANSACTIONS = """
    SELECT name FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout') AND setting <> '0'
"""

_OUTLOOK = """
    SELECT
        (SELECT nspname FROM pg_namespace WHERE oid =
            (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('queue_jobs'))),
        current_schema(),
        source NOT IN ('client', 'session') AND current_user = session_user
    FROM pg_settings WHERE name = 'search_path'
"""
_READABLE_QUEUES = """
    SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname IN ('queue_jobs', 'queue_records') AND relkind = 'r'
        AND has_schema_privilege(relnamespace, 'USAGE')
        AND has_table_privilege(pg_class.oid, 'SELECT')
    GROUP BY nspname HAVING count(*) = 2 ORDER BY nspname
"""


class Postgres(Dialect):
    """Behind a pooler, the queue's own connections leave nothing on a server connection."""

    clock = sa.literal_column("date_part('epoch', statement_timestamp())", sa.Double)
    plans_by_statistics = True
    keeps_dead_rows = True
    has_arrays = True
    _insert = staticmethod(postgresql.insert)

    def __init__(self, driver: str) -> None:
        super().__init__()
        self._is_psycopg3 = driver == "psycopg"
        if driver in ("psycopg", "psycopg2"):
            self.has_hints = self.has_few_connections = True
            self.connect_args = {
                "connect_timeout": 3,
                "keepalives_idle": 5,
                "keepalives_interval": 2,
                "tcp_user_timeout": 10_000,
            }

    def listed(self, column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
        # One array makes one statement, which the server can prepare, for lists of any length.
        return column == sa.any_(sa.bindparam(name, type_=postgresql.ARRAY(sa.Text)))

    def among(self, column: sa.ColumnElement[str], query: Any) -> sa.ColumnElement[bool]:
        # As a plain IN, the subquery could run again for each row, and pass its LIMIT.
        return column == sa.any_(sa.func.array(query.scalar_subquery()))

    def set_up_for_jobs(self, raw: Any) -> bool:
        may_idle = False
        if not pgbouncer.is_pooled(raw):  # A pooler would pass the settings on to other clients.
            run_raw(raw, _KEEPALIVES)
            may_idle = not run_raw(raw, _LIMITS_ON_TRANSACTIONS)
        raw.commit()
        return may_idle

    @contextmanager
    def borrow(self, raw: Any, notes: dict[str, Any]) -> Iterator[Control]:
        raw.rollback()  # A checkout listener may have begun a transaction.
        usual_mode, raw.autocommit = raw.autocommit, True
        usual_threshold = getattr(raw, "prepare_threshold", None)
        try:
            self._prepare_after(raw, None)
            if _BORROWED not in notes:
                begin = _begin_with(_planning(_version_of(raw)) + _limits())
                notes[_BORROWED] = Control((begin,), always=pgbouncer.is_pooled(raw))
            control = notes[_BORROWED]
            self._prepare_after(raw, None if control.always else usual_threshold)
            yield control
        finally:
            if not raw.closed:
                raw.autocommit = usual_mode
                if self._is_psycopg3:
                    raw.prepare_threshold = usual_threshold

    def before_the_app_sets_up(self, raw: Any, notes: dict[str, Any]) -> None:
        if self._is_psycopg3:  # It must prepare nothing until we know that there is no pooler.
            notes[_THRESHOLD], raw.prepare_threshold = raw.prepare_threshold, _UNREACHABLE_THRESHOLD

    def set_up(self, raw: Any, notes: dict[str, Any]) -> Control:
        if self._is_psycopg3:
            # One of the app's listeners may have chosen a threshold meanwhile.
            if raw.prepare_threshold != _UNREACHABLE_THRESHOLD:
                notes[_THRESHOLD] = raw.prepare_threshold
            raw.prepare_threshold = None
        notes[_POOLED] = pooled = pgbouncer.is_pooled(raw)
        version = _version_of(raw)
        limits, planning = _limits(), _planning(version)
        if pooled:
            return Control((_begin_with(planning + limits),), always=True)
        if version >= 12:  # This is for a client that vanishes while the server sends it rows.
            limits.append(f"tcp_user_timeout = '{LONGEST_PAUSE}s'")
        run_raw(raw, "; ".join(f"SET {limit}" for limit in limits))
        self._prepare_after(raw, notes.get(_THRESHOLD))
        return Control((_begin_with(planning),))

    def limit_lock_waits(
        self, connection: sa.Connection, control: Control, seconds: float | None
    ) -> Control:
        setting = f"lock_timeout = {round((seconds or LONGEST_LOCK_WAIT) * 1000)}"
        if connection.info.get(_POOLED, True):  # Nothing may stay on this connection.
            if seconds is None:
                return control
            return control._replace(begin=(f"{control.begin[0]}; SET LOCAL {setting}",))
        if is_new_lock_wait(connection, seconds):
            connection.exec_driver_sql(f"SET {setting}")
        return control

    @contextmanager
    def migrating(self, connection: sa.Connection) -> Iterator[None]:
        # Asking again and again escapes `lock_timeout`, which another migration may outlast.
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_MIGRATION_LOCK))):
            time.sleep(0.05)
        yield

    def dead_rows(self, connection: sa.Connection, table: sa.Table) -> int:
        name = connection.dialect.identifier_preparer.format_table(table)
        count = sa.func.pg_stat_get_dead_tuples(sa.func.to_regclass(name))
        return connection.scalar(sa.select(count)) or 0

    def outlook(self, connection: sa.Connection) -> Outlook:
        return Outlook(*connection.exec_driver_sql(_OUTLOOK).one())

    def fresh_outlook(self, connection: sa.Connection) -> Outlook:
        if connection.info[_POOLED]:
            # The server connection may still have the path that another client gave it.
            connection.exec_driver_sql("BEGIN; SET LOCAL search_path TO DEFAULT")
            by_default = self.outlook(connection)
            connection.exec_driver_sql("COMMIT")
            if by_default.found_in:
                return by_default
        return self.outlook(connection)

    def current_schema(self, connection: sa.Connection) -> str | None:
        return connection.exec_driver_sql("SELECT current_schema").scalar()

    def fault(self, error: sa.exc.DBAPIError) -> Fault:
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
        if code is None:  # It does not come from the server.
            is_lost = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
            return Fault.OUTAGE if is_lost else Fault.REFUSAL
        if code in _CONFLICTS:
            return Fault.CONFLICT
        if code == _LOCK_WAIT_TIMEOUT:
            return Fault.LOCKED
        if code == _READ_ONLY:
            return Fault.READ_ONLY
        return Fault.OUTAGE if code.startswith(_OUTAGES) else Fault.REFUSAL

    def size_limit_passed(self, error: sa.exc.DBAPIError, connect: Connect) -> str | None:
        return "PostgreSQL's limit of 1 GB" if size_of(error.params) > _LARGEST_MESSAGE else None

    def hint(self, raw: Any, queue: str) -> None:
        if not self._is_psycopg3:
            run_raw(raw, _HINT, queue)
            raw.commit()
            return
        usual, raw.autocommit = raw.autocommit, True  # This saves the trips for BEGIN and COMMIT.
        raw.execute(_HINT, (queue,), prepare=False)
        raw.autocommit = usual

    def listen(self, connect: Connect, wake: Callable[[str], None], stop: threading.Event) -> None:
        if self.has_hints and self._can_listen(connect):
            pass_hints_on(self.kept, connect, wake, stop)
        stop.wait()

    def risks(self, connect: Connect, schema: str | None) -> list[Risk]:
        return [*self._pooler_risks(connect), *_stray_jobs(connect, schema)]

    def _can_listen(self, connect: Connect) -> bool:
        with self.kept.use(connect) as connection:
            if not connection.info[_POOLED]:
                return True
        with outside_the_pool(connect) as raw:  # This may wait, and the heartbeat must not.
            return not pgbouncer.shares_its_server(raw, connect)

    def _prepare_after(self, raw: Any, runs: int | None) -> None:
        if self._is_psycopg3:
            # At 0, psycopg would try to prepare our BEGIN, which is several statements.
            raw.prepare_threshold = None if runs is None else max(runs, 1)

    def _pooler_risks(self, connect: Connect) -> Iterator[Risk]:
        with connect() as connection:
            app_prepares = connection.info.get(_THRESHOLD) is not None
            raw = connection.connection.dbapi_connection
            if not (app_prepares and pgbouncer.shares_its_server(raw, connect)):
                return
            if pgbouncer.tracks_prepared_statements(raw):
                return
        yield Risk(
            "pooler",
            "The app's connections prepare statements behind a pooler in transaction mode, "
            "so its queries and its jobs will fail at random.",
            'Add "connect_args": {"prepare_threshold": None} to SQLALCHEMY_ENGINE_OPTIONS, '
            "or set max_prepared_statements in PgBouncer 1.21 or later.",
        )


def _version_of(raw: Any) -> int:
    return int(run_raw(raw, "SHOW server_version_num")[0]) // 10_000


def _limits() -> list[str]:
    return [
        f"lock_timeout = '{LONGEST_LOCK_WAIT}s'",
        f"idle_in_transaction_session_timeout = '{LONGEST_PAUSE}s'",
    ]


def _planning(version: int) -> list[str]:
    """A queue's size swings far faster than its statistics, so hold the planner to the indexes."""
    planning = ["enable_seqscan = off", "enable_bitmapscan = off"]
    return [*planning, "jit = off"] if version >= 11 else planning


def _begin_with(settings: list[str]) -> str:
    return "; SET LOCAL ".join(["BEGIN ISOLATION LEVEL READ COMMITTED", *settings])


def _stray_jobs(connect: Connect, home: str | None) -> Iterator[Risk]:
    """Version 0.1.0 stored a job in a tenant's copy of the tables, where no worker looks."""
    with connect() as connection:
        for schema in connection.exec_driver_sql(_READABLE_QUEUES).scalars().all():
            jobs = sa.table("queue_jobs", schema=schema)
            records = sa.table("queue_records", sa.column("name"), schema=schema)
            # A queue that has been migrated or worked on belongs to another app.
            name = records.c.name
            is_in_use = sa.exists().where(name.in_(["schema", "pulse"]) | name.like("worker:%"))
            count = sa.select(sa.func.count()).select_from(jobs).where(~is_in_use)
            if schema != home and (stray := connection.scalar(count)):
                yield Risk(
                    "stray-jobs",
                    f"{schema}.queue_jobs holds jobs that no worker looks for: {stray}.",
                    f'Move them: WITH moved AS (DELETE FROM "{schema}".queue_jobs RETURNING *) '
                    f'INSERT INTO "{home}".queue_jobs SELECT * FROM moved',
                )
