"""Running statements on the queue's own connections, and saying what their errors mean."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import NoReturn, TypeVar

import sqlalchemy as sa

from ...errors import QueueError, SchemaError, StoreUnavailable, StoreUnreachable
from .dialects import dialect_of
from .dialects.base import Control, Fault
from .hints import HintSender
from .pool import OwnPool
from .sharing import AppConnections
from .sidecar import Sidecar
from .tables import tolerate_existing

T = TypeVar("T")

_TRIES = 5
_SCHEMA_FAULT = re.compile(
    r"no such (table|column)|no column named|unknown (column|database)"
    r"|(relation|table|column) .* (does not|doesn't) exist",
    re.IGNORECASE,
)


class StoreLocked(StoreUnavailable):
    """Someone else held a lock for too long, so the call certainly had no effect."""


class _Manner(threading.local):
    """How the current thread's statements are run."""

    lock_wait: float | None = None  # in place of the usual limit
    uses_kept_connection = False


class Link:
    """The queue's way into one of the app's databases.

    Its errors are `StoreUnavailable` only if waiting can help. Any other is a plain `QueueError`.
    """

    def __init__(self, app_engine: sa.Engine, url_setting: str) -> None:
        self.app_engine = app_engine
        self._url_setting = url_setting
        self.dialect = dialect_of(app_engine)
        self.address = app_engine.url.set(query={}).render_as_string(hide_password=True)
        self.hints = HintSender(self.dialect.hint)
        self._pool = OwnPool(app_engine, self.dialect, self._watch)
        self.in_memory = self._pool.in_memory
        # If this gives a block, each call runs inside it, on the connection that it lends.
        self.find_loan: Callable[[], AbstractContextManager[sa.Connection] | None] = lambda: None
        self._apps = AppConnections(app_engine) if self.dialect.has_few_connections else None
        self._turn: AbstractContextManager[object] = nullcontext()
        self._manner = _Manner()
        self._watch(app_engine.pool)
        self.dialect.prepare(app_engine)
        sa.event.listen(app_engine, "before_execute", tolerate_existing, retval=True)

    def run(
        self, work: Callable[[sa.Connection], T], *, atomic: bool = False, repeatable: bool = True
    ) -> T:
        """Run `work`, again after a deadlock or, if `repeatable`, after a stale connection."""
        if loan := self.find_loan():
            with loan as connection:
                return work(connection)
        for attempt in range(1, _TRIES + 1):
            with self._checkout() as (connection, control):
                in_transaction = atomic or control.always
                may_have_applied = not (repeatable or in_transaction)
                try:
                    begin = self._with_lock_wait(connection, control).begin
                    _execute(connection, begin if in_transaction else ())
                    result = work(connection)
                    may_have_applied = True
                    _execute(connection, control.commit if in_transaction else ())
                    connection.commit()
                    return result
                except BaseException as error:
                    if not connection.invalidated:
                        self._roll_back(connection, control.rollback if in_transaction else ())
                    if not isinstance(error, sa.exc.DBAPIError):
                        raise
                    failure, fault = error, self.dialect.fault(error)
                    if fault in (Fault.READ_ONLY, Fault.TOO_LARGE):
                        connection.invalidate()
            was_stale = failure.connection_invalidated and not may_have_applied and attempt == 1
            if not (was_stale or fault is Fault.CONFLICT):
                break
        raise self.explain(failure) from failure

    @cached_property
    def sidecar(self) -> Sidecar | None:
        """The files beside the database, if it is a SQLite file."""
        if self.dialect.locks_rows or self.in_memory:
            return None
        main = self.run(lambda own: own.exec_driver_sql("PRAGMA database_list").all()[0])
        return Sidecar(main.file) if main.file else None

    def take_turns(self) -> None:
        """From now on, this process's threads share one connection."""
        self._turn = threading.RLock()

    @contextmanager
    def impatient(self, seconds: float) -> Iterator[None]:
        """In this block, the current thread waits only so long for a lock."""
        usual, self._manner.lock_wait = self._manner.lock_wait, seconds
        try:
            yield
        finally:
            self._manner.lock_wait = usual

    @contextmanager
    def on_kept_connection(self) -> Iterator[None]:
        """In this block, the current thread uses a server's `KeptConnection`."""
        self._manner.uses_kept_connection = self.dialect.locks_rows
        try:
            yield
        finally:
            self._manner.uses_kept_connection = False

    def connect(self) -> sa.Connection:
        try:
            return self._pool.connect()
        except self._errors_of_connecting as error:
            raise StoreUnreachable(self.unavailable(first_line(error))) from error

    @contextmanager
    def new_connection(self, *, with_checkout_listeners: bool) -> Iterator[sa.Connection]:
        """A connection that nothing has used before, and nothing will use again."""
        engine = self._pool.new_engine(with_checkout_listeners=with_checkout_listeners)
        try:
            with self._reaching(), self._pool.connect(engine) as connection:
                yield connection
        finally:
            engine.dispose()

    def explain(self, error: sa.exc.DBAPIError) -> QueueError:
        if _SCHEMA_FAULT.search(str(error.orig)):
            return SchemaError(
                f"The queue's tables are missing from {self.address}, or out of date. "
                "Run `flask queue migrate`."
            )
        if limit := self._size_limit_passed(error):
            return QueueError(
                f"The database at {self.address} refused a statement that is larger than {limit}. "
                "Store less in the job, or raise that limit."
            )
        if (fault := self.dialect.fault(error)) is Fault.LOCKED:
            return StoreLocked(self.unavailable(first_line(error)))
        if error.connection_invalidated or fault not in (Fault.REFUSAL, Fault.TOO_LARGE):
            return StoreUnavailable(self.unavailable(first_line(error)))
        return QueueError(
            f"The database at {self.address} refused a statement ({first_line(error)}). "
            "Check that the app may write to the queue's tables, and that they take this value."
        )

    def unavailable(self, reason: str) -> str:
        return (
            f"The database at {self.address} is not available ({reason}). "
            f"Check that it is running and not locked, and check {self._url_setting}."
        )

    @contextmanager
    def joining(self, within: sa.Connection) -> Iterator[None]:
        """Around statements that run in the app's own transaction."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            self.raise_for_the_app(error, within)

    def raise_for_the_app(self, error: sa.exc.DBAPIError, within: sa.Connection) -> NoReturn:
        """One of our statements has failed in the app's own transaction."""
        error.hide_parameters = True  # They hold the job's arguments.
        fault = self.dialect.fault(error)
        if fault is Fault.CONFLICT:
            raise error  # The app may have its own way of trying again.
        if fault is Fault.TOO_LARGE:
            within.invalidate()  # Otherwise the app's rollback would fail, and hide this error.
        raise self.explain(error) from error

    def close(self) -> None:
        self.dialect.kept.close()
        self._pool.close()

    @contextmanager
    def _checkout(self) -> Iterator[tuple[sa.Connection, Control]]:
        if self._manner.uses_kept_connection:
            with self.dialect.kept.use(self.connect) as connection:
                yield connection, self._pool.control_of(connection)
        elif self._apps and self._apps.are_shared:
            with self._checkout_beside_jobs(self._apps) as found:
                yield found
        else:
            with self._turn, self.connect() as connection:
                yield connection, self._pool.control_of(connection)

    @contextmanager
    def _checkout_beside_jobs(
        self, apps: AppConnections
    ) -> Iterator[tuple[sa.Connection, Control]]:
        with ExitStack() as stack:
            with self._reaching():
                if borrowed := apps.take():
                    connection = stack.enter_context(borrowed)
                    raw = connection.connection.dbapi_connection
                    control = stack.enter_context(self.dialect.borrow(raw, connection.info))
                else:
                    connection = stack.enter_context(self._pool.connect())
                    control = self._pool.control_of(connection)
                    stack.callback(apps.close_soon, connection.engine.pool)
            yield connection, control

    def _with_lock_wait(self, connection: sa.Connection, control: Control) -> Control:
        if self.in_memory:
            return control
        return self.dialect.limit_lock_waits(connection, control, self._manner.lock_wait)

    def _watch(self, pool: sa.Pool) -> None:
        if self.dialect.has_hints:
            self.hints.watch(pool)

    def _roll_back(self, connection: sa.Connection, statements: Iterable[str]) -> None:
        try:
            _execute(connection, statements)
            connection.rollback()  # Closing would do this too, and raise if the server has gone.
        except sa.exc.DBAPIError:
            if not self.in_memory:
                connection.invalidate()  # Nobody knows what state it is in.

    def _size_limit_passed(self, error: sa.exc.DBAPIError) -> str | None:
        with suppress(StoreUnreachable, sa.exc.DBAPIError):  # Then it is a real outage.
            return self.dialect.size_limit_passed(error, self.connect)
        return None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._errors_of_connecting as error:
            raise StoreUnreachable(self.unavailable(first_line(error))) from error

    @property
    def _errors_of_connecting(self) -> tuple[type[Exception], ...]:
        return sa.exc.DBAPIError, sa.exc.TimeoutError, self.app_engine.dialect.loaded_dbapi.Error


def is_outage(error: BaseException) -> bool:
    """Whether a store, or the app's database, went away or could not be reached."""
    if isinstance(error, sa.exc.DBAPIError):
        # Connecting and committing have no statement. A commit can also break a constraint.
        is_operational = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        return error.connection_invalidated or (error.statement is None and is_operational)
    return isinstance(error, StoreUnavailable) and not isinstance(error, SchemaError)


def first_line(error: Exception) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def _execute(connection: sa.Connection, statements: Iterable[str]) -> None:
    for statement in statements:
        connection.exec_driver_sql(statement)
