"""What one job on a shared loop holds of the app's databases."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import SessionTransaction, SessionTransactionOrigin

from ...app import transaction
from ...format.notices import InLine, Notice
from ..interrupting import Interrupter
from ..pooling import needs_its_snapshot
from .bridge import Guest
from .lines import Line


class Borrower(Guest):
    """Gives back, at each `await`, the connections on which the job has only read."""

    with_locks: "set[Borrower]" = set()  # the jobs whose transactions may hold locks

    is_used_by_threads = False  # Another thread has used one of its sessions.
    lent_out: SessionTransaction | None = None  # The job has asked this one for its connection.

    def __init__(self, interrupter: Interrupter, tell: Callable[[Notice], None]) -> None:
        self._interrupter, self._tell = interrupter, tell
        self.giving_back = threading.RLock()
        self._locking: set[sa.Connection] = set()
        self._checked_out: list[weakref.ref[sa.PoolProxiedConnection]] = []
        self._results: list[sa.CursorResult[Any]] = []

    @property
    def has_a_connection(self) -> bool:
        return any(map(_is_checked_out, self._checked_out))

    def has_locked(self, sqlite_file: str | None) -> bool:
        return any(
            each.engine.url.database == sqlite_file and transaction.is_in_sqlite_transaction(each)
            for each in list(self._locking)
        )

    def note_checkout(self, connection: sa.PoolProxiedConnection) -> None:
        self._checked_out = [*filter(_is_checked_out, self._checked_out), weakref.ref(connection)]

    def note_result(self, result: sa.CursorResult[Any]) -> None:
        self._results = [*filter(_is_unread, self._results), result]

    def note_locking(self, connection: sa.Connection) -> None:
        self._locking.add(connection)
        self.with_locks.add(self)

    def stand_in(self, line: Line, may_go: Callable[[], bool], *, at_the_front: bool) -> None:
        """Waiting for other jobs does not count towards its timeout."""
        self._tell(InLine(True))
        try:
            line.wait_until(may_go, at_the_front=at_the_front)
        finally:
            self._tell(InLine(False))

    def before_await(self) -> None:
        if not self._interrupter.connections or any(map(_is_unread, self._results)):
            return
        with self.giving_back:
            for connection in list(self._interrupter.connections):
                followed = transaction.session_on(connection)
                if followed and self._can_do_without(followed):
                    _start_afresh(followed)

    def after_step(self) -> None:
        if self._locking:
            self._locking -= {each for each in list(self._locking) if not each.in_transaction()}
            if not self._locking:
                self.with_locks.discard(self)
        Line.move_all()

    def leave(self) -> None:
        self.with_locks.discard(self)

    def _can_do_without(self, followed: transaction.FollowedSession) -> bool:
        """Whether nobody could tell if its next query ran in a new transaction."""
        session, connections = followed.session, followed.writes.connections
        current = session.get_transaction()
        if self.is_used_by_threads or current is None or current is self.lent_out:
            return False
        if current.origin is not SessionTransactionOrigin.AUTOBEGIN or not current.is_active:
            return False
        if followed.writes.called or followed.waiting_count or followed.once_keys:
            return False
        if session.in_nested_transaction() or not self._locking.isdisjoint(connections):
            return False
        return not any(each.invalidated or needs_its_snapshot(each) for each in connections)


def _start_afresh(followed: transaction.FollowedSession) -> None:
    """Unlike a rollback, this leaves the session's models and their changes as they are."""
    session = followed.session
    if current := session.get_transaction():
        with suppress(sa.exc.DBAPIError):  # The connection has broken, and held nothing.
            current.close()
    if not session.in_transaction():  # Without one, `rollback()` would leave those changes too.
        session.begin().origin = SessionTransactionOrigin.AUTOBEGIN


def _is_checked_out(reference: weakref.ref[sa.PoolProxiedConnection]) -> bool:
    return (connection := reference()) is not None and connection.is_valid


def _is_unread(result: sa.CursorResult[Any]) -> bool:
    return result.cursor is not None
