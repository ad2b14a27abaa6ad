"""Looking after the app's database connections on behalf of its jobs."""

import re
import time
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ..app import transaction
from ..drivers.sql.dialects import dialect_of
from ..drivers.sql.sharing import share_with_the_queue
from ..jobs.current import running_attempt

_PING_AFTER = 0.02  # seconds in the pool; no server restarts in less
_QUICK = 0.1  # seconds
_QUICK_RUNS = 20
_SETS_UP_TRANSACTION = re.compile(r"\s*(set\s+(local\s+)?transaction|begin|start)", re.I)

# Keys in a connection's `info`
_RETURNED_AT = "flask_queueing.returned_at"
_MAY_IDLE = "flask_queueing.may_idle"  # The server lets it sit in a transaction for any time.

# The job classes that have been seen to choose an isolation level or the like. That works only at
# the start of a transaction, so they never get the one in which their models were loaded.
_need_a_new_transaction: set[str] = set()


class QuickClasses:
    """The job classes that have lately run many times in this process, and never for long."""

    def __init__(self) -> None:
        self._quick_runs: dict[str, int] = {}  # in a row

    def __contains__(self, job_class: str) -> bool:
        is_quick = self._quick_runs.get(job_class, 0) >= _QUICK_RUNS
        return is_quick and job_class not in _need_a_new_transaction

    def note(self, job_class: str, seconds: float) -> None:
        runs = self._quick_runs.get(job_class, 0)
        self._quick_runs[job_class] = runs + 1 if seconds < _QUICK else 0


def prepare_for_jobs(engine: sa.Engine) -> None:
    """Get one of the app's engines ready for a process that only runs jobs."""
    sa.event.listen(engine, "set_connection_execution_options", _note_transaction_set_up)
    if engine.name != "sqlite":
        _test_before_use(engine)
    if engine.name == "postgresql":
        dialect = dialect_of(engine)
        close_idle_connections(engine)  # Those from the app's start have missed this listener.

        def set_up(raw: Any, record: Any) -> None:
            record.info[_MAY_IDLE] = dialect.set_up_for_jobs(raw)

        sa.event.listen(engine, "connect", set_up)
        sa.event.listen(engine, "before_cursor_execute", _look_at_statement)
        share_with_the_queue(engine)


def _look_at_statement(connection: sa.Connection, cursor: Any, statement: str, *_: object) -> None:
    if _SETS_UP_TRANSACTION.match(statement):
        _note_transaction_set_up()


def _note_transaction_set_up(*_: object) -> None:
    if attempt := running_attempt.get(None):
        _need_a_new_transaction.add(attempt.payload.job)


def close_idle_connections(engine: sa.Engine) -> None:
    pool = engine.pool
    if isinstance(pool, sa.QueuePool) and pool.checkedin() and not pool.checkedout():
        pool.dispose()


def _test_before_use(engine: sa.Engine) -> None:
    """Test a connection that has sat in the pool, so that no job fails on one that was dead."""

    def note_return(_: Any, record: Any) -> None:
        record.info[_RETURNED_AT] = time.monotonic()

    def check(raw: Any, record: Any, _: Any) -> None:
        returned_at = record.info.pop(_RETURNED_AT, None)
        if returned_at is None or time.monotonic() - returned_at < _PING_AFTER:
            return
        try:
            engine.dialect.do_ping(raw)
        except engine.dialect.loaded_dbapi.Error as error:
            raise sa.exc.DisconnectionError from error  # The pool then opens a new one.

    sa.event.listen(engine, "checkin", note_return)
    sa.event.listen(engine, "checkout", check)


def give_back_connections(session: Session, *, is_quick: bool) -> None:
    """End a transaction that has only loaded models. They stay in the session, and stay loaded.

    A job may then wait for a long time without holding one of the pool's few connections.
    A job that `is_quick`, and has its process to itself, is spared the cost if no server minds.
    """
    connections = transaction.connections_of(session)
    if (is_quick and all(map(_may_idle, connections))) or any(map(needs_its_snapshot, connections)):
        return
    models = list(session.identity_map.values())
    session.reset()
    session.add_all(models)


def _may_idle(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite" or bool(connection.info.get(_MAY_IDLE))


def needs_its_snapshot(connection: sa.Connection) -> bool:
    """Whether the app has asked for reads that agree with each other through a transaction."""
    if connection.dialect.name == "sqlite":
        raw: Any = connection.connection.dbapi_connection
        return bool(raw.in_transaction)
    chosen = connection.get_execution_options().get("isolation_level")
    # SQLAlchemy has no public name for the `isolation_level` that an engine was made with.
    chosen = chosen or getattr(connection.dialect, "_on_connect_isolation_level", None)
    level = (chosen or connection.default_isolation_level or "").replace("_", " ").upper()
    if level == "REPEATABLE READ":
        # This is MySQL's default, and there it protects no write from a stale read.
        return bool(chosen) or connection.dialect.name == "postgresql"
    return level == "SERIALIZABLE"
