"""The session that the jobs of a bulk group share, and what keeps one from undoing another's work.

Their changes stay unflushed for as long as that is safe, because one flush for all is what makes
a group fast. Once a job has done something that needs the earlier changes in the database, each
further job is flushed as it ends. If some were still unflushed, it is too late, and the group is
split.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Session

from ..app import transaction
from ..app.runtime import Runtime
from ..jobs.interrupts import NeedsToRunAlone

# Each of these throws away the changes that a model holds, whichever job has made them.
_DISCARDING = ("expire", "expire_all", "expunge", "expunge_all", "refresh")
_MOST_UNFLUSHED = 100  # models; each job is followed by a look at all of them


class SharedSession:
    """Watches the session while the group's jobs are called."""

    def __init__(self, runtime: Runtime, session: Session) -> None:
        self._runtime, self._session = runtime, session
        self._transaction = transaction.follow_session(session)
        self._has_unflushed = False  # Earlier jobs may have left changes in the session.
        self._changed: dict[InstanceState[Any], dict[str, Any]] = {}  # by them, with the values
        self._flushes_each_job = False
        self._refusal: NeedsToRunAlone | None = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        session, followed = self._session, self._transaction
        followed.before_own_commit = self._refuse_commit
        followed.writes.before_statement = self._before_statement
        for name in _DISCARDING:
            setattr(session, name, self._guard(getattr(session, name)))
        try:
            yield
        finally:
            followed.before_own_commit = followed.writes.before_statement = None
            for name in _DISCARDING:
                delattr(session, name)

    def after_job(self, *, must_flush: bool = False) -> None:
        session = self._session
        if self._refusal:  # The job has caught it.
            raise self._refusal
        is_same = transaction.followed_so_far(session) is self._transaction
        if not (is_same and self._runtime.session() is session):
            self._refuse("has rolled back or closed the session")
        # `session.dirty` has the same models, at several times the cost.
        changed = session.identity_map._modified  # noqa: SLF001
        # After `order.count = Order.count + 1`, the value that an earlier job gave it is lost.
        if _holds_sql_expression(self._changed):
            self._refuse("has given a SQL expression to a model that another had changed")
        newly_changed = {state: state.dict for state in changed.difference(self._changed)}
        self._flushes_each_job |= _holds_sql_expression(newly_changed)
        self._changed.update(newly_changed)
        self._has_unflushed = True
        if must_flush or self._flushes_each_job or len(changed) > _MOST_UNFLUSHED:
            session.flush()
            self._note_flush()

    def _note_flush(self) -> None:
        self._has_unflushed = False
        self._changed.clear()

    def _before_statement(self) -> None:
        """Not every statement is preceded by an autoflush."""
        if self._session._flushing:  # noqa: SLF001
            self._note_flush()
        else:
            self._need_earlier_changes("has run a query without a flush")

    def _guard(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **options: Any) -> Any:
            self._need_earlier_changes(f"has called {method.__name__}() on the session")
            return method(*arguments, **options)

        return guarded

    def _need_earlier_changes(self, reason: str) -> None:
        if self._has_unflushed and transaction.has_changes(self._session):
            self._refuse(reason)
        self._flushes_each_job = True

    def _refuse_commit(self) -> NoReturn:
        self._refuse("commits by itself", applies_to_all=True)

    def _refuse(self, reason: str, *, applies_to_all: bool = False) -> NoReturn:
        self._refusal = NeedsToRunAlone(reason, applies_to_all=applies_to_all)
        raise self._refusal


def _holds_sql_expression(models: dict[InstanceState[Any], dict[str, Any]]) -> bool:
    for state, values in models.items():
        for name in state.committed_state:
            if isinstance(values.get(name), sa.SQLColumnExpression):
                return True
    return False
