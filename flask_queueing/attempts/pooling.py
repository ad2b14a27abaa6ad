"""Looking after the app's database connections on behalf of its jobs."""

import time
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ..app import transaction
from ..drivers.sql.dialects import dialect_of
from ..drivers.sql.sharing import share_with_the_queue

_PING_AFTER = 0.02  # seconds in the pool; no server restarts in less
_RETURNED_AT = "flask_queueing.returned_at"


def prepare_for_jobs(engine: sa.Engine) -> None:
    """Get one of the app's engines ready for a process that only runs jobs."""
    if engine.name != "sqlite":
        _test_before_use(engine)
    if engine.name == "postgresql":
        dialect = dialect_of(engine)
        close_idle_connections(engine)  # Those from the app's start have missed this listener.
        sa.event.listen(engine, "connect", lambda raw, _: dialect.set_up_for_jobs(raw))
        share_with_the_queue(engine)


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


def give_back_connections(session: Session) -> None:
    """End a transaction that has only loaded models. They stay in the session, and stay loaded.

    A job may then wait for a long time without holding one of the pool's few connections.
    """
    if any(map(needs_its_snapshot, transaction.connections_of(session))):
        return
    models = list(session.identity_map.values())
    session.reset()
    session.add_all(models)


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
