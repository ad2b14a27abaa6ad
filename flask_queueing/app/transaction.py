"""Following the app's session: has it uncommitted writes, and how does its transaction end?"""

import logging
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from .database import AppDatabase

log = logging.getLogger("flask_queueing")

_KEY = "flask_queueing"  # in the `info` of sessions and the options of connections
_LEADING = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_READ = re.compile(
    _LEADING + r"(select|show|set|values|table|explain|describe|pragma|begin|with)\b", re.I | re.S
)
_WRITE = re.compile(r"\b(insert\s+into|delete\s+from|merge\s+into|update\s+[^()]+?\s+set)\b", re.I)
_SAVEPOINT = re.compile(r"(release |rollback to )?savepoint ", re.I)
_CALL = re.compile(
    r"\b(?!(?:and|any|as|cast|coalesce|count|exists|from|in|join|lower|max|min|not|on|or|select"
    r"|sum|values|where)\b)\w++\"?\s*\(",
    re.I,
)
_LOCKING_READ = re.compile(r"\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b", re.I)

# `sa.event.contains` cannot replace this: it goes by id(), which a new object can reuse.
_watched: "weakref.WeakSet[object]" = weakref.WeakSet()
_other_binds: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()  # those without the queue's tables


class GoesAhead(Enum):
    """Which endings of the transaction let a deferred item go ahead."""

    ON_COMMIT = auto()
    UNLESS_WORK_IS_LOST = auto()  # also if the session ends with no write and no rollback
    ALWAYS = auto()


class Deferred(Protocol):
    """Something that waits for a transaction to end."""

    name: str
    goes_ahead: GoesAhead


class CommitHandler(Protocol):
    """Acts on the deferred items as their transaction ends."""

    def stage(self, session: Session, items: list[Any]) -> object:
        """Write into the transaction that is about to commit. The result goes to `deliver`."""

    def deliver(self, staged: Any) -> None:
        """Finish what `stage` began, now that the transaction has committed."""

    def send(self, items: list[Any]) -> None:
        """Act on items that go ahead without having been staged."""

    def drop(self, items: list[Any]) -> None: ...


@dataclass
class _State:
    """What is known about one outermost transaction."""

    connections: list[sa.Connection] = field(default_factory=list)
    # The engines that it has written to, even if a savepoint has undone the write since.
    written: set[sa.Engine] = field(default_factory=set)
    uncommitted: bool = False  # It is known to hold writes.
    # The value that `uncommitted` had when each open savepoint began.
    uncommitted_before: dict[SessionTransaction, bool] = field(default_factory=dict)
    unchecked: bool = False  # A PostgreSQL SELECT, which may have written, has run since we asked.
    locked_rows: bool = False
    # The engines that have run a SELECT which calls a function, and so may have written.
    called: set[sa.Engine] = field(default_factory=set)
    had_changes: bool = False  # The session has held changes, whether it flushed them or not.
    committing: bool = False
    ending: str = ""  # of the innermost transaction: "commit", "rollback", or nothing for a close
    on_writes: Callable[[set[sa.Engine]], None] | None = None  # See `commit_and_report`.
    handler: CommitHandler | None = None
    waiting: list[tuple[SessionTransaction | None, Deferred]] = field(default_factory=list)
    staged: list[tuple[list[Deferred], object]] = field(default_factory=list)


def watch(database: AppDatabase) -> None:
    """Listen to an app's engines and sessions. Several apps can share one kind of session."""
    for engine in [database.engine, *database.other_engines]:
        sa.event.listen(engine, "before_cursor_execute", _note_statement)
    _other_binds.update(database.other_engines)
    if (sessions := database.sessions) in _watched:
        return
    _watched.add(sessions)
    sa.event.listen(sessions, "after_begin", _note_connection)
    sa.event.listen(sessions, "after_transaction_create", _note_savepoint)
    sa.event.listen(sessions, "transient_to_pending", _note_change)
    sa.event.listen(sessions, "before_commit", _before_commit)
    sa.event.listen(sessions, "after_flush_postexec", _before_the_commit_is_sent)
    sa.event.listen(sessions, "after_commit", _note_commit)
    sa.event.listen(sessions, "after_rollback", _note_rollback)
    sa.event.listen(sessions, "after_transaction_end", _end)


def has_uncommitted(session: Session) -> bool:
    if (transaction := session.get_transaction()) is None:
        return False
    state = _state(session)
    # Remembered, because looking through the session's objects for every job would be quadratic.
    state.uncommitted = state.uncommitted or _has_changes(session) or _wrote_in_a_select(state)
    return (
        state.uncommitted
        or transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
    )


def connections_of(session: Session) -> list[sa.Connection]:
    """The connections that the session's transaction has taken so far."""
    return _state(session).connections


def holds_sqlite_lock(session: Session) -> bool:
    state = session.info.get(_KEY)
    return state is not None and any(engine.name == "sqlite" for engine in state.written)


def defer(session: Session, handler: CommitHandler, item: Deferred) -> None:
    if not session.in_transaction():
        session.connection()  # Without a transaction, a rollback would go unnoticed.
    state = _state(session)
    state.had_changes = state.had_changes or _has_changes(session)
    if state.ending == "rollback":
        state.ending = ""  # A flush has failed before this dispatch, so its loss needs a warning.
    state.handler = handler
    state.waiting.append((session.get_nested_transaction(), item))


def commit_and_report(session: Session, on_writes: Callable[[set[sa.Engine]], None]) -> None:
    """Commit, and just before that, name the databases that the transaction has written to.

    `on_writes` may write too. It is called after the last flush, which is sometimes more than once,
    and is never called for a transaction that has only read.
    """
    state = _state(session)
    state.on_writes = on_writes
    try:
        session.commit()
    except sa.exc.DBAPIError as error:
        if not error.connection_invalidated or state.written or state.called or state.had_changes:
            raise
        # The server has closed a transaction that sat idle. It had only read, so nothing is lost.
        session.rollback()
    finally:
        state.on_writes = None


def before_teardown(session: Session) -> None:
    """Closing a session forgets its changes before it ends the transaction."""
    if (state := session.info.get(_KEY)) and state.waiting:
        state.had_changes |= _has_changes(session)


def _state(session: Session) -> _State:
    if (state := session.info.get(_KEY)) is None:
        state = session.info[_KEY] = _State()
    return state


def _has_changes(session: Session) -> bool:
    return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))


def _wrote_in_a_select(state: _State) -> bool:
    """On PostgreSQL, `SELECT f()` may write. A write takes a transaction id; so does a row lock."""
    if state.locked_rows or not state.unchecked:
        return False
    wrote = any(
        _has_transaction_id(connection)
        for connection in state.connections
        if connection.dialect.name == "postgresql"
    )
    state.unchecked = False
    return wrote


def _has_transaction_id(connection: sa.Connection) -> bool:
    return bool(connection.exec_driver_sql("SELECT txid_current_if_assigned()").scalar())


def _note_connection(session: Session, _: SessionTransaction, connection: sa.Connection) -> None:
    state = _state(session)
    if connection not in state.connections:
        state.connections.append(connection)
        # Not `connection.info`, which all sessions share on an in-memory database.
        connection.execution_options(flask_queueing=state)


def _note_savepoint(session: Session, transaction: SessionTransaction) -> None:
    if transaction.nested:
        _state(session).uncommitted_before[transaction] = _state(session).uncommitted


def _note_statement(connection: sa.Connection, cursor: Any, statement: str, *_: Any) -> None:
    state: _State | None = connection.get_execution_options().get(_KEY)
    if state is None or (state.uncommitted and connection.engine in state.written):
        return
    read = _READ.match(statement)
    if not read or (read[1].lower() == "with" and _WRITE.search(statement)):
        state.written.add(connection.engine)
        state.uncommitted = state.uncommitted or not _SAVEPOINT.match(statement)
    elif connection.dialect.name == "postgresql":
        state.unchecked = True
        if _CALL.search(statement):
            state.called.add(connection.engine)
        state.locked_rows = state.locked_rows or bool(_LOCKING_READ.search(statement))


def _note_change(session: Session, _: object) -> None:
    _state(session).had_changes = True


def _note_commit(session: Session) -> None:
    _state(session).ending = "commit"


def _note_rollback(session: Session) -> None:
    _state(session).ending = "rollback"


def _before_commit(session: Session) -> None:
    if session.in_nested_transaction():
        return
    state = _state(session)
    state.committing = True
    if not (state.waiting or state.on_writes):
        return
    # With changes, a flush follows, in which new models get their keys and ORM events may dispatch.
    if _has_changes(session):
        state.had_changes = True
    else:
        _before_the_commit_is_sent(session)


def _before_the_commit_is_sent(session: Session, *_: object) -> None:
    state = _state(session)
    if not state.committing:
        return
    _stage(session, state)
    if state.on_writes and (engines := state.written | _written_by_calls(state)):
        state.on_writes(engines)


def _written_by_calls(state: _State) -> set[sa.Engine]:
    unsure = state.called - state.written
    return {c.engine for c in state.connections if c.engine in unsure and _has_transaction_id(c)}


def _stage(session: Session, state: _State) -> None:
    if not (state.waiting and state.handler):
        return
    if any(engine in _other_binds for engine in state.written):
        return  # Binds commit one by one, so a job stored now could start before its data is there.
    items = [item for _, item in state.waiting]
    # If this raises, the items still wait, so the data cannot be committed without them.
    state.staged.append((items, state.handler.stage(session, items)))
    del state.waiting[: len(items)]


def _end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is not None and not transaction.nested:
        return  # This is the end of a flush.
    state = _state(session)
    ending, state.ending = state.ending, ""
    if transaction.nested:
        _end_savepoint(state, transaction, session.get_nested_transaction(), ending)
        return
    del session.info[_KEY]
    state.connections.clear()
    if state.handler is None:
        return
    # Inside `with session.begin():`, SQLAlchemy would refuse a listener its next transaction.
    session._trans_context_manager = None  # noqa: SLF001
    items = [item for _, item in state.waiting]
    if ending == "commit":
        for _, staged in state.staged:
            state.handler.deliver(staged)
    else:
        items = [*(item for staged_items, _ in state.staged for item in staged_items), *items]
        allowed = {GoesAhead.ALWAYS}
        if not (ending or state.uncommitted or state.had_changes):
            allowed.add(GoesAhead.UNLESS_WORK_IS_LOST)
        dropped = [item for item in items if item.goes_ahead not in allowed]
        items = [item for item in items if item.goes_ahead in allowed]
        _drop(state, dropped, ending)
    state.handler.send(items)


def _end_savepoint(
    state: _State, savepoint: SessionTransaction, outer: SessionTransaction | None, ending: str
) -> None:
    before = state.uncommitted_before.pop(savepoint)
    if ending == "rollback":
        # PostgreSQL keeps its transaction id, as it does after a row lock.
        state.uncommitted, state.locked_rows = before, True
    dropped: list[Deferred] = []
    inside: list[Deferred] = []
    # What was deferred inside the savepoint is at the end of the list.
    while state.waiting and state.waiting[-1][0] is savepoint:
        item = state.waiting.pop()[1]
        if ending == "commit" or item.goes_ahead is GoesAhead.ALWAYS:
            inside.append(item)
        else:
            dropped.append(item)
    state.waiting += [(outer, item) for item in reversed(inside)]
    _drop(state, dropped, ending)


def _drop(state: _State, items: list[Deferred], ending: str) -> None:
    if items and state.handler:
        state.handler.drop(items)
        if ending != "rollback":
            log.warning(
                "Dropped %s: the session ended without a commit. Call db.session.commit().",
                ", ".join(dict.fromkeys(item.name for item in items)),
            )
