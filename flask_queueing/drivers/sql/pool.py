"""The pool of the queue's own connections.

They are made the way the app makes its own, but kept apart. With one pool, requests that each hold
a connection could all wait for a second one.
"""

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa

from .dialects import Dialect
from .dialects.base import Control

_CONTROL = "flask_queueing.control"  # in a connection's `info`
_FEW = 2  # idle connections, which may stay open for ever
_CLOSE_SPARES_AFTER = 5  # seconds

# The app's one connection is the database, so our transactions nest inside what it has open.
_IN_MEMORY = Control(
    begin=("SAVEPOINT queue",),
    commit=("RELEASE queue",),
    rollback=("ROLLBACK TO queue", "RELEASE queue"),
    always=True,
)

_engines: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()


class OwnPool:
    """Gives connections in autocommit mode, in which one statement is one round trip."""

    def __init__(
        self, app_engine: sa.Engine, dialect: Dialect, on_new_pool: Callable[[sa.Pool], None]
    ) -> None:
        self._app_engine, self._dialect, self._on_new_pool = app_engine, dialect, on_new_pool
        database = app_engine.url.database or ":memory:"
        self.in_memory = app_engine.name == "sqlite" and database == ":memory:"
        self._engine: sa.Engine | None = None
        self._connecting = threading.local()
        self._timer: threading.Timer | None = None
        sa.event.listen(app_engine, "do_connect", self._connect_with_timeouts)
        sa.event.listen(app_engine, "engine_disposed", lambda _: self.close())

    def connect(self, engine: sa.Engine | None = None) -> sa.Connection:
        """Pass the result of `new_engine` to get a connection from that instead."""
        if engine is None:
            engine = self._engine = self._engine or self._lasting_engine()
        self._connecting.now = True
        try:
            return engine.connect()
        finally:
            self._connecting.now = False

    def control_of(self, connection: sa.Connection) -> Control:
        control: Control = _IN_MEMORY if self.in_memory else connection.info[_CONTROL]
        return control

    def new_engine(self, *, with_checkout_listeners: bool = False) -> sa.Engine:
        app = self._app_engine
        pool: sa.Pool
        if self.in_memory:
            pool = sa.NullPool(partial(_Borrowed, app))  # type: ignore[arg-type]
        else:
            pool = app.pool.recreate()
            # `Link.run` leaves nothing to roll back.
            pool._reset_on_return = sa.pool.reset_none  # noqa: SLF001
            if not with_checkout_listeners:
                _drop_checkout_listeners(pool)
            sa.event.listen(pool, "connect", self._before_the_app_sets_up, insert=True)
            sa.event.listen(pool, "connect", self._set_up)
        return sa.Engine(pool, app.dialect, app.url, hide_parameters=True)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._engine is not None:
            self._engine.dispose()

    def _lasting_engine(self) -> sa.Engine:
        """This is made on first use, so it has the listeners that the app adds after `init_app`."""
        engine = self.new_engine()
        self._on_new_pool(engine.pool)
        if isinstance(engine.pool, sa.QueuePool) and self._dialect.locks_rows:
            sa.event.listen(engine.pool, "checkin", self._close_spares_later)
        weakref.finalize(self, _dispose, engine, os.getpid())
        _engines.add(engine)
        return engine

    def _connect_with_timeouts(
        self, dialect: Any, record: Any, args: list[Any], params: dict[str, Any]
    ) -> Any:
        """SQLAlchemy 2.0 shares `params` with the app's connections, so this works on a copy.

        Returning a connection skips the listeners after this one, so they are called from here.
        """
        if not (getattr(self._connecting, "now", False) and self._dialect.connect_args):
            return None
        args, params = list(args), self._dialect.connect_args | params
        listeners = list(dialect.dispatch.do_connect)
        for listener in listeners[listeners.index(self._connect_with_timeouts) + 1 :]:
            if (raw := listener(dialect, record, args, params)) is not None:
                return raw
        return dialect.connect(*args, **params)

    def _before_the_app_sets_up(self, raw: Any, record: Any) -> None:
        self._dialect.before_the_app_sets_up(raw, record.info)

    def _set_up(self, raw: Any, record: Any) -> None:
        self._app_engine.dialect.do_commit(raw)  # This keeps what the app's listeners have set.
        self._app_engine.dialect.set_isolation_level(raw, "AUTOCOMMIT")
        record.info[_CONTROL] = self._dialect.set_up(raw, record.info)

    def _close_spares_later(self, *_: object) -> None:
        """Closing each spare at once would make a busy process reconnect all the time."""
        pool: Any = self._engine and self._engine.pool
        # The connection that is being returned is not counted yet.
        if pool.checkedin() >= _FEW and not (self._timer and self._timer.is_alive()):
            timer = threading.Timer(_CLOSE_SPARES_AFTER, pool.dispose)
            timer.daemon = True
            timer.start()
            self._timer = timer


class _Borrowed:
    """The connection of an engine's `StaticPool`, whose transaction is not ours to end."""

    def __init__(self, engine: Any) -> None:
        self.cursor = engine.pool.connection.dbapi_connection.cursor

    def commit(self) -> None: ...
    def rollback(self) -> None: ...
    def close(self) -> None: ...


def _drop_checkout_listeners(pool: sa.Pool) -> None:
    """The app's listeners fit a connection to one request, and may fail where there is none."""
    # Emptying the lists with their `clear()` would corrupt SQLAlchemy's registry of listeners.
    blank = sa.NullPool(pool.connect)
    for event in ("checkout", "checkin", "reset"):
        setattr(pool.dispatch, event, getattr(blank.dispatch, event))


def _dispose(engine: sa.Engine, pid: int) -> None:
    engine.dispose(close=os.getpid() == pid)


def _forget_inherited_connections() -> None:
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_connections)
