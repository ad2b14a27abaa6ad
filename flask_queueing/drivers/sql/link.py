"""The queue's own connections to a database, and what their errors mean."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from ...errors import QueueError, SchemaError, StoreUnavailable, StoreUnreachable
from .dialects import dialect_of
from .tables import tolerate_existing

T = TypeVar("T")

_SCHEMA_FAULT = re.compile(
    r"no such (table|column)|no column named|unknown column"
    r"|(relation|table|column) .* (does not|doesn't) exist",
    re.IGNORECASE,
)
_engines: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()


class Link:
    """Connections made the way the app makes its own, in a pool apart.

    With one pool, requests that each hold a connection could all wait for a second one.
    """

    def __init__(self, app_engine: sa.Engine) -> None:
        url = app_engine.url
        self.app_engine = app_engine
        self.dialect = dialect_of(app_engine)
        self.address = url.set(query={}).render_as_string(hide_password=True)
        self.in_memory = app_engine.name == "sqlite" and (url.database or ":memory:") == ":memory:"
        if self.in_memory:
            # The app's one connection is the database, so work inside what it has open.
            self._begin, self._commit = "SAVEPOINT queue", "RELEASE queue"
            self._rollback = ["ROLLBACK TO queue", self._commit]
        else:
            self._begin, self._commit, self._rollback = self.dialect.begin, "COMMIT", ["ROLLBACK"]
        self._engine: sa.Engine | None = None
        self._connecting = threading.local()
        self.dialect.prepare(app_engine)
        sa.event.listen(app_engine, "before_execute", tolerate_existing)
        sa.event.listen(app_engine, "do_connect", self._limit_waits)
        sa.event.listen(app_engine, "engine_disposed", lambda _: self.close())

    def run(
        self, work: Callable[[sa.Connection], T], *, atomic: bool = False, repeatable: bool = True
    ) -> T:
        """Run `work`, again after a deadlock or, if `repeatable`, after a stale connection."""
        atomic = atomic or self.in_memory
        for tries_left in reversed(range(5)):
            may_have_applied = not repeatable
            with self.connect() as connection:
                try:
                    if atomic:
                        connection.exec_driver_sql(self._begin)
                    result = work(connection)
                    may_have_applied = True
                    if atomic:
                        connection.exec_driver_sql(self._commit)
                    connection.commit()
                    return result
                except BaseException as error:
                    if atomic and not connection.invalidated:
                        with suppress(sa.exc.DBAPIError):
                            for statement in self._rollback:
                                connection.exec_driver_sql(statement)
                    if not isinstance(error, sa.exc.DBAPIError):
                        raise
                    stale = (
                        error.connection_invalidated and not may_have_applied and tries_left == 4
                    )
                    if not (tries_left and (stale or self.dialect.is_conflict(error.orig))):
                        raise self.explain(error) from error
        raise AssertionError

    def connect(self) -> sa.Connection:
        self._connecting.now = True
        try:
            self._engine = self._engine or self._make_engine()
            return self._engine.connect()
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise StoreUnreachable(self._unavailable(error)) from error
        finally:
            self._connecting.now = False

    def explain(self, error: sa.exc.DBAPIError) -> QueueError:
        if _SCHEMA_FAULT.search(str(error.orig)):
            return SchemaError(
                f"The queue's tables are missing from {self.address}, or out of date. "
                "Run `flask queue migrate`."
            )
        if isinstance(error, sa.exc.DataError | sa.exc.IntegrityError):
            return QueueError(f"The database refused a value: {first_line(error)}")
        return StoreUnavailable(self._unavailable(error))

    @contextmanager
    def joining(self) -> Iterator[None]:
        """Around statements that run in the app's own transaction."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            error.hide_parameters = True  # They hold the job's arguments.
            if self.dialect.is_conflict(error.orig):
                raise  # The app may have its own way of trying again.
            raise self.explain(error) from error

    def close(self) -> None:
        if self._engine is not None:
            self._engine.dispose()

    def _make_engine(self) -> sa.Engine:
        """On first use, so that it has the listeners that the app adds after `init_app`."""
        app = self.app_engine
        pool: sa.Pool
        if self.in_memory:
            pool = sa.NullPool(partial(_Borrowed, app))  # type: ignore[arg-type]
        else:
            pool = app.pool.recreate()
            # `run` leaves nothing to roll back.
            pool._reset_on_return = sa.pool.reset_none  # noqa: SLF001
            sa.event.listen(pool, "connect", self._use_autocommit)
        engine = sa.Engine(pool, app.dialect, app.url, hide_parameters=True)
        engine.update_execution_options(**app.get_execution_options())
        weakref.finalize(self, _dispose, engine, os.getpid())
        _engines.add(engine)
        return engine

    def _unavailable(self, error: Exception) -> str:
        return (
            f"The database at {self.address} is not available ({first_line(error)}). "
            "Check that it is running and not locked, and check SQLALCHEMY_DATABASE_URI."
        )

    def _limit_waits(self, dialect: Any, record: Any, args: Any, params: dict[str, Any]) -> Any:
        if getattr(self._connecting, "now", False) and self.dialect.connect_args:
            return dialect.connect(*args, **{**self.dialect.connect_args, **params})
        return None

    def _use_autocommit(self, raw: Any, record: Any) -> None:
        """One statement is then one round trip. `run` opens transactions by hand."""
        self.app_engine.dialect.do_commit(raw)
        if getattr(raw, "autocommit", None) is False and self.app_engine.name == "sqlite":
            raw.autocommit = True  # Python 3.12's switch overrides the one below.
        self.app_engine.dialect.set_isolation_level(raw, "AUTOCOMMIT")
        for statement in self.dialect.on_connect:
            with raw.cursor() as cursor:
                cursor.execute(statement)


class _Borrowed:
    """The connection of an engine's `StaticPool`, whose transaction is not ours to end."""

    def __init__(self, engine: Any) -> None:
        self.cursor = engine.pool.connection.dbapi_connection.cursor

    def commit(self) -> None: ...
    def rollback(self) -> None: ...
    def close(self) -> None: ...


def is_outage(error: BaseException) -> bool:
    """Whether a store, or the app's database, went away or could not be reached."""
    if isinstance(error, sa.exc.DBAPIError):
        return error.connection_invalidated or error.statement is None
    return isinstance(error, StoreUnavailable) and not isinstance(error, SchemaError)


def first_line(error: Exception) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def _dispose(engine: sa.Engine, pid: int) -> None:
    engine.dispose(close=os.getpid() == pid)


def _forget_inherited_connections() -> None:
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited_connections)
