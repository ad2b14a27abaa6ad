"""What the driver has to know about a database. `raw` is always a DBAPI connection."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...base import Risk
from .kept import KeptConnection

LONGEST_PAUSE = 6  # seconds after which a server frees the row locks of a frozen worker
LONGEST_LOCK_WAIT = 5  # seconds

_LOCK_WAIT = "flask_queueing.lock_wait"  # in a connection's notes

Connect = Callable[[], sa.Connection]  # gives one of the queue's own connections


class Fault(Enum):
    """What an error from the database means."""

    CONFLICT = auto()  # a deadlock or the like, which a second try may get past at once
    OUTAGE = auto()  # The same statement will work once the database has recovered.
    LOCKED = auto()  # an outage in which the wait for someone else's lock has timed out
    READ_ONLY = auto()  # an outage in which a new connection may reach the new primary
    REFUSAL = auto()  # The statement is at fault, or nothing says that it is not.
    TOO_LARGE = auto()  # a refusal after which the server hangs up


class Control(NamedTuple):
    """The statements that control a transaction on one of the queue's own connections."""

    begin: tuple[str, ...]
    commit: tuple[str, ...] = ("COMMIT",)
    rollback: tuple[str, ...] = ("ROLLBACK",)
    always: bool = False  # Even a single statement needs a transaction.


class Outlook(NamedTuple):
    """Where names without a schema lead, on one connection at one moment."""

    found_in: str | None = None  # the schema whose `queue_jobs` it sees
    current: str | None = None  # the schema in which it would create a table
    is_default: bool = True  # Nothing has pointed this connection elsewhere.


class Dialect(ABC):
    """What one kind of database can do, and how its SQL is spelt."""

    clock: sa.ColumnElement[float]
    connect_args: dict[str, Any] = {}
    locks_rows = True
    plans_by_statistics = False
    keeps_dead_rows = False  # A deleted row stays in the indexes for long. See `bookmarks.py`.
    skips_through_indexes = False  # GROUP BY reads one index entry per group
    has_own_clock = True
    has_arrays = False
    has_schemas = True
    has_hints = False  # See `hint`.
    has_few_connections = False  # A server allows few, so a worker shares them. See `borrow`.
    updates_return_rows = True
    _insert: Callable[[sa.Table], Any]

    def __init__(self) -> None:
        self.kept = KeptConnection()

    # Spelling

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

    # The app's connections

    def prepare(self, engine: sa.Engine) -> None:  # noqa: B027
        """Adjust the app's engine, before it connects."""

    def join(self, connection: sa.Connection) -> None:  # noqa: B027
        """Get ready to read and then write in the app's transaction."""

    def set_up_for_jobs(self, raw: Any) -> bool:
        """Adjust a new connection of a process that runs jobs.

        True if it may sit idle in a transaction without being closed, or keeping others waiting.
        """
        return False

    def borrow(self, raw: Any, notes: dict[str, Any]) -> AbstractContextManager[Control]:
        """Inside this block, an idle connection of the app's acts like one of the queue's own."""
        raise NotImplementedError

    # The queue's own connections

    def before_the_app_sets_up(self, raw: Any, notes: dict[str, Any]) -> None:  # noqa: B027
        """Adjust a new connection before any other listener uses it. `set_up` gets the notes."""

    @abstractmethod
    def set_up(self, raw: Any, notes: dict[str, Any]) -> Control:
        """Bound the waits of a new connection, which is in autocommit mode."""

    @abstractmethod
    def limit_lock_waits(
        self, connection: sa.Connection, control: Control, seconds: float | None
    ) -> Control:
        """Shorten the waits of what is about to run. With None, undo that."""

    def migrating(self, connection: sa.Connection) -> AbstractContextManager[object]:
        """Inside a transaction, wait until no other process is changing the tables."""
        return nullcontext()

    def dead_rows(self, connection: sa.Connection, table: sa.Table) -> int:
        """About how many deleted or replaced rows the table's indexes still hold."""
        return 0

    # Schemas

    def outlook(self, connection: sa.Connection) -> Outlook:
        return Outlook()

    def fresh_outlook(self, connection: sa.Connection) -> Outlook:
        """Like `outlook`, for a connection of the queue's own that has only just been made."""
        return self.outlook(connection)

    def current_schema(self, connection: sa.Connection) -> str | None:
        return None

    # Errors

    @abstractmethod
    def fault(self, error: sa.exc.DBAPIError) -> Fault:
        """Only an error that is known to pass may be called an outage."""

    def size_limit_passed(self, error: sa.exc.DBAPIError, connect: Connect) -> str | None:
        """The limit, if a statement was too large for it. A server then simply hangs up."""
        return None

    # Waking workers

    def hint(self, raw: Any, queue: str) -> None:  # noqa: B027
        """Name a queue to those who `listen`. The connection has no transaction open."""

    def listen(self, connect: Connect, wake: Callable[[str], None], stop: threading.Event) -> None:
        stop.wait()

    def risks(self, connect: Connect, schema: str | None) -> list[Risk]:
        """`schema` is the one that holds the queue."""
        return []


def is_new_lock_wait(connection: sa.Connection, seconds: float | None) -> bool:
    """Note the limit that a connection is about to get. False if it has that limit already."""
    before, connection.info[_LOCK_WAIT] = connection.info.get(_LOCK_WAIT), seconds
    return before != seconds


def run_raw(raw: Any, statement: str, *values: Any) -> Any:
    """Run a statement, and return its first row if it gives any."""
    with closing(raw.cursor()) as cursor:
        if values:
            cursor.execute(statement, values)
        else:
            cursor.execute(statement)
        return cursor.fetchone() if cursor.description else None


@contextmanager
def outside_the_pool(connect: Connect) -> Iterator[Any]:
    """A raw connection that takes up no place in the pool, and is closed afterwards."""
    with connect() as connection:
        raw: Any = connection.connection.dbapi_connection
        connection.detach()
        try:
            yield raw
        finally:
            connection.invalidate()  # It may be dead, and then cannot be reset.
            raw.close()


def size_of(parameters: Any) -> int:
    """About how many bytes the parameters of a statement hold."""
    if isinstance(parameters, dict):
        return size_of(list(parameters.values()))
    if isinstance(parameters, list | tuple):
        return sum(map(size_of, parameters))
    return len(parameters) if isinstance(parameters, bytes | str) else 0
