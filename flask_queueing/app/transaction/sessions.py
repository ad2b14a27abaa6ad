"""Following the transactions of sessions: `db.session`, and any other in the process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from .connections import SESSION, follow_connection, followed_on, watch_engine
from .followed import CommitHandler, Deferred, Ending, Followed

_KEY = "flask_queueing"  # in `session.info`


class FollowedSession(Followed):
    """A session's outermost transaction. It can be followed before it has begun."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.had_changes = False  # The session has held changes, whether it flushed them or not.
        self.on_writes: Callable[[set[sa.Engine]], None] | None = None  # See `commit_and_report`.
        self.before_own_commit: Callable[[], None] | None = None  # It may raise, to refuse it.
        self._savepoints: list[bool] = []  # for each open one: were there writes before it?
        self._commits_begun = 0  # of savepoints, and of the transaction itself
        self._ending = Ending.CLOSE  # of the innermost transaction, as far as we have heard
        self._is_rolling_back = False
        self._is_begun_by_us = False
        # For each connection, the transaction of another session that was using it already.
        self._displaced: dict[sa.Connection, FollowedSession | None] = {}

    @property
    def is_rolling_back(self) -> bool:
        """True while the listeners of a rollback are being called."""
        return self._is_rolling_back

    def has_uncommitted(self) -> bool:
        if self.is_known_to_be_uncommitted():
            return True
        is_open = self._ending is Ending.CLOSE and self.session.in_transaction()
        # On a connection that it has joined, the server would tell of others' writes too.
        if is_open and self.writes.has_unchecked and not _is_bound_to_a_connection(self.session):
            self.writes.check_selects()
        return self.writes.uncommitted

    def is_known_to_be_uncommitted(self) -> bool:
        """Like `has_uncommitted`, without asking the database."""
        if (transaction := self.session.get_transaction()) is None:
            return False
        # Remembered, because looking through the session's objects for each job would be quadratic.
        self.writes.uncommitted = self.writes.uncommitted or has_changes(self.session)
        if self.writes.uncommitted or self._is_in_the_savepoint_of_a_fixture():
            return self.writes.uncommitted
        is_explicit = transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        return (is_explicit and not self._is_begun_by_us) or bool(self._savepoints)

    def connections_with_writes(self) -> list[sa.Connection]:
        return list(self.writes.written_to())

    def begin(self) -> None:
        if self.session.in_transaction():
            return
        try:
            self.session.connection()
        except sa.exc.UnboundExecutionError:  # It has `binds`, and no default among them.
            self._is_begun_by_us = True
            self.session.begin()

    def defer(self, handler: CommitHandler, item: Deferred, *, is_staged: bool = False) -> None:
        super().defer(handler, item, is_staged=is_staged)
        self.had_changes = self.had_changes or has_changes(self.session)
        if self._ending is Ending.ROLLBACK and not self._is_rolling_back:
            self._ending = Ending.CLOSE  # A flush failed before this, so its loss needs a warning.
        elif self._is_about_to_commit() and not has_changes(self.session):
            self._stage_and_report()  # It comes from a listener, and no flush is left to do this.

    # What the session tells us

    def after_begin(self, _: SessionTransaction, connection: sa.Connection) -> None:
        if connection in self._displaced:
            return
        watch_engine(connection.engine)
        self.writes.connections.append(connection)
        self._displaced[connection] = session_on(connection)
        vars(connection)[SESSION] = self
        if around := followed_on(connection):
            self.writes.inherit_lock(around.writes, connection)

    def after_transaction_create(self, transaction: SessionTransaction) -> None:
        if transaction.nested:
            self._savepoints.append(self.writes.uncommitted)
            self.begin_savepoint()

    def transient_to_pending(self, _: object) -> None:
        self.had_changes = True

    def before_commit(self) -> None:
        if self.before_own_commit and not self._savepoints:
            self.before_own_commit()
        self._commits_begun += 1
        self._prepare_to_commit()

    def after_flush_postexec(self, _: object) -> None:
        if self._is_about_to_commit():
            self._stage_and_report()

    def after_commit(self) -> None:
        self._ending = Ending.COMMIT

    def after_rollback(self) -> None:
        self._ending, self._is_rolling_back = Ending.ROLLBACK, True

    def after_transaction_end(self, transaction: SessionTransaction) -> None:
        self._is_rolling_back = False
        if transaction.parent is None:
            self._end_transaction()
        elif transaction.nested and self._savepoints:
            self._end_savepoint()

    def _is_in_the_savepoint_of_a_fixture(self) -> bool:
        """A test fixture may keep one savepoint open, with a listener that starts it anew."""
        if len(self._savepoints) != 1:
            return False
        has_other_listeners = len(self.session.dispatch.after_transaction_end) > 1
        return has_other_listeners and _is_bound_to_a_connection(self.session)

    def _is_about_to_commit(self) -> bool:
        return self._commits_begun > 0 and not self._savepoints and self._ending is Ending.CLOSE

    def _prepare_to_commit(self) -> None:
        if not (self._is_about_to_commit() and (self.waiting_count or self.on_writes)):
            return
        # With changes, a flush follows. In it new models get their keys, and events may dispatch.
        if _will_flush(self.session):
            self.had_changes = True
        else:
            self._stage_and_report()

    def _stage_and_report(self) -> None:
        self.stage()
        if self.on_writes and (written := self.writes.written_to()):
            self.on_writes({connection.engine for connection in written})

    def _end_savepoint(self) -> None:
        ending, self._ending = self._ending, Ending.CLOSE
        uncommitted_before = self._savepoints.pop()
        if ending is Ending.ROLLBACK:
            self.writes.note_savepoint_rollback(uncommitted_before=uncommitted_before)
        self.end_savepoint(ending)
        self._commits_begun = self._commits_begun - 1 if ending is Ending.COMMIT else 0
        if self.before_own_commit and self._is_about_to_commit():
            self.before_own_commit()
        self._prepare_to_commit()  # The transaction's own commit may be what has ended it.

    def _end_transaction(self) -> None:
        del self.session.info[_KEY]
        for connection, displaced in self._displaced.items():
            vars(connection)[SESSION] = displaced
            if connection.in_transaction():
                self._leave_to_its_owner(connection)
        self._displaced.clear()
        self.writes.connections.clear()
        if self.waiting_count:
            # Inside `with session.begin():`, SQLAlchemy would refuse a listener a new transaction.
            self.session._trans_context_manager = None  # noqa: SLF001
        self.end(self._ending, lost_work=self.writes.uncommitted or self.had_changes)

    def _leave_to_its_owner(self, connection: sa.Connection) -> None:
        """The session had joined a transaction that goes on, so it has not really committed."""
        around = session_on(connection) or follow_connection(connection)
        around.writes.inherit_lock(self.writes, connection)
        if self._ending is not Ending.COMMIT or self._handler is None:
            return
        if not self._handler.is_lent_by_a_test(connection):
            self.pass_on(self._handler, around)


def follow_session(session: Session) -> FollowedSession:
    transaction = followed_so_far(session)
    if transaction is None:
        transaction = session.info[_KEY] = FollowedSession(session)
    return transaction


def followed_so_far(session: Session) -> FollowedSession | None:
    transaction: FollowedSession | None = session.info.get(_KEY)
    return transaction


def session_on(connection: sa.Connection) -> FollowedSession | None:
    """The transaction of the session that is using a connection."""
    transaction: FollowedSession | None = vars(connection).get(SESSION)
    return transaction


@cache
def watch_sessions() -> None:
    """Listen to every session, because a job's models may be in any. This is done only once."""

    def forward_to(method: Callable[..., None]) -> Callable[..., None]:
        def forward(session: Session, *arguments: Any) -> None:
            method(session.info.get(_KEY) or follow_session(session), *arguments)

        return forward

    for event in (
        "after_begin",
        "after_transaction_create",
        "transient_to_pending",
        "before_commit",
        "after_flush_postexec",
        "after_commit",
        "after_rollback",
        "after_transaction_end",
    ):
        # Ours come first, so that a dispatch from one of the app's listeners finds us up to date.
        sa.event.listen(Session, event, forward_to(getattr(FollowedSession, event)), insert=True)


def has_uncommitted(session: Session) -> bool:
    return session.in_transaction() and follow_session(session).has_uncommitted()


def has_work(session: Session) -> bool:
    """Whether a rollback would lose a write or a dispatch."""
    transaction = followed_so_far(session)
    return has_uncommitted(session) or (transaction is not None and transaction.waiting_count > 0)


def connections_of(session: Session) -> list[sa.Connection]:
    """The connections that the session's transaction has taken so far."""
    transaction = followed_so_far(session)
    return transaction.writes.connections if transaction else []


def commit_and_report(session: Session, on_writes: Callable[[set[sa.Engine]], None]) -> None:
    """Commit, and just before that, name the databases that the transaction has written to.

    `on_writes` may write too. It is called after the last flush, which is sometimes more than once,
    and is never called for a transaction that has only read.
    """
    transaction = follow_session(session)
    transaction.on_writes = on_writes
    try:
        session.commit()
    except sa.exc.DBAPIError as error:
        writes = transaction.writes
        has_only_read = not (writes.written or writes.called or transaction.had_changes)
        # If the server has closed a transaction that sat idle and had only read, nothing is lost.
        if not (error.connection_invalidated and has_only_read and not transaction.waiting_count):
            raise
        session.rollback()
    finally:
        transaction.on_writes = None


def before_teardown(session: Session) -> None:
    """Closing a session forgets its changes before it ends the transaction."""
    if (transaction := followed_so_far(session)) and transaction.waiting_count:
        transaction.had_changes |= has_changes(session)


@contextmanager
def borrowing(connection: sa.Connection) -> Iterator[None]:
    """Around the queue's own statements on a test's connection, where they act as if committed."""
    session = session_on(connection)
    vars(connection)[SESSION] = None
    try:
        with connection.begin_nested():
            yield
        savepoint: Any = connection.get_nested_transaction()
        if savepoint and session and not session.writes.written:
            # Setting the session's savepoint again puts our writes out of its rollback's reach.
            connection.dialect.do_savepoint(connection, savepoint._savepoint)  # noqa: SLF001
    finally:
        vars(connection)[SESSION] = session


def has_changes(session: Session) -> bool:
    if session.new or session.deleted:
        return True
    return session.identity_map.check_modified() and any(map(session.is_modified, session.dirty))


def _will_flush(session: Session) -> bool:
    """It does so even if a model has only been given the values that it had."""
    return session.identity_map.check_modified() or bool(session.new or session.deleted)


def _is_bound_to_a_connection(session: Session) -> bool:
    try:
        return isinstance(session.get_bind(), sa.Connection)
    except Exception:  # A session that routes its statements may have no bind for all of them.
        return False
