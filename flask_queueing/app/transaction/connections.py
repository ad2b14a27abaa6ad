"""Following the transaction of a plain connection, such as that of `with engine.begin()`."""

import weakref
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from .followed import Ending, Followed

# These are attributes of a `Connection`, and not keys of its `info`, because on an in-memory
# database all connections share one `info`.
OWN = "flask_queueing_transaction"
SESSION = "flask_queueing_session"  # the transaction of the session that uses the connection

# `sa.event.contains` cannot replace this: it goes by id(), which a new object can reuse.
_watched: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()


class FollowedConnection(Followed):
    """A connection's own transaction.

    SQLAlchemy tells us before it commits or rolls back, and not after. So if items wait, we end
    the transaction ourselves at that moment, which leaves SQLAlchemy nothing to do.
    """

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__()
        self._connection = connection
        self.writes.connections.append(connection)

    def has_uncommitted(self) -> bool:
        return self._connection.in_transaction()

    def connections_with_writes(self) -> list[sa.Connection]:
        return [self._connection]  # Its statements may have run before anyone followed it.

    def begin(self) -> None:
        if not self._connection.in_transaction():
            self._connection.begin()

    def own_connections(self) -> list[sa.Connection]:
        is_used_by_a_session = vars(self._connection).get(SESSION) is not None
        return [] if is_used_by_a_session else [self._connection]

    def commit(self) -> None:
        try:
            if self.waiting_count:
                self.stage()
                self._send_commit()
        except BaseException:
            self.roll_back()
            raise
        self._finish(Ending.COMMIT)

    def roll_back(self) -> None:
        connection = self._connection
        if self.waiting_count and not connection.invalidated:
            with suppress(connection.dialect.loaded_dbapi.Error):  # SQLAlchemy will meet it again.
                connection.dialect.do_rollback(connection.connection)
        self._finish(Ending.ROLLBACK)

    def _send_commit(self) -> None:
        dialect = self._connection.dialect
        try:
            dialect.do_commit(self._connection.connection)
        except dialect.loaded_dbapi.Error as error:
            raise sa.exc.DBAPIError.instance(
                None, None, error, dialect.loaded_dbapi.Error, dialect=dialect
            ) from error

    def _finish(self, ending: Ending) -> None:
        vars(self._connection)[OWN] = None
        self.end(ending)


def follow_connection(connection: sa.Connection) -> FollowedConnection:
    transaction = followed_on(connection)
    if transaction is None:
        watch_engine(connection.engine)
        transaction = FollowedConnection(connection)
        vars(connection)[OWN] = transaction
    return transaction


def followed_on(connection: sa.Connection) -> FollowedConnection | None:
    transaction: FollowedConnection | None = vars(connection).get(OWN)
    return transaction


def watch_engine(engine: sa.Engine) -> None:
    # An engine made by `execution_options()` shares the listeners of the one that it came from.
    while original := getattr(engine, "_proxied", None):
        engine = original
    if engine in _watched:
        return
    _watched.add(engine)
    sa.event.listen(engine, "before_cursor_execute", _note_statement)
    sa.event.listen(engine, "commit", _commit)
    sa.event.listen(engine, "rollback", _roll_back)
    sa.event.listen(engine, "savepoint", _begin_savepoint)
    sa.event.listen(engine, "release_savepoint", _release_savepoint)
    sa.event.listen(engine, "rollback_savepoint", _roll_back_savepoint)


def _note_statement(connection: sa.Connection, cursor: Any, statement: str, *_: Any) -> None:
    if (transaction := vars(connection).get(SESSION)) is not None:
        transaction.writes.note(connection, statement)
    elif connection.dialect.name == "sqlite":  # Its locks matter to every dispatch of this thread.
        follow_connection(connection).writes.note(connection, statement)


def _commit(connection: sa.Connection) -> None:
    if transaction := followed_on(connection):
        transaction.commit()


def _roll_back(connection: sa.Connection) -> None:
    if transaction := followed_on(connection):
        transaction.roll_back()


def _begin_savepoint(connection: sa.Connection, *_: object) -> None:
    if transaction := followed_on(connection):
        transaction.begin_savepoint()


def _release_savepoint(connection: sa.Connection, *_: object) -> None:
    if transaction := followed_on(connection):
        transaction.end_savepoint(Ending.COMMIT)


def _roll_back_savepoint(connection: sa.Connection, *_: object) -> None:
    if transaction := followed_on(connection):
        transaction.end_savepoint(Ending.ROLLBACK)
