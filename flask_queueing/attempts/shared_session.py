"""The session that the jobs of a bulk group share, and what keeps one from undoing another's work.

Their changes stay unflushed for as long as that is safe, because one flush for all is what makes
a group fast.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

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
        self._has_unflushed = False  # Earlier jobs have left changes in the session.
        self._flushes_each_job = False
        self._changed: dict[InstanceState[Any], dict[str, Any]] = {}  # each model's values

    @contextmanager
    def guarded(self) -> Iterator[None]:
        session = self._session
        self._transaction.before_own_commit = _refuse_commit
        for name in _DISCARDING:
            setattr(session, name, self._guard(getattr(session, name)))
        try:
            yield
        finally:
            self._transaction.before_own_commit = None
            for name in _DISCARDING:
                delattr(session, name)

    def after_job(self, *, must_flush: bool = False) -> None:
        session = self._session
        is_same = transaction.followed_so_far(session) is self._transaction
        if not (is_same and self._runtime.session() is session):
            raise NeedsToRunAlone("has rolled back or closed the session")
        # `session.dirty` has the same models, at several times the cost.
        changed = session.identity_map._modified  # noqa: SLF001
        must_flush = must_flush or self._flushes_each_job or len(changed) > _MOST_UNFLUSHED
        self._has_unflushed = not (must_flush or self._holds_sql_expression(changed))
        if not self._has_unflushed:
            session.flush()
            self._changed.clear()

    def _holds_sql_expression(self, changed: set[InstanceState[Any]]) -> bool:
        """After `order.count = Order.count + 1`, the next job to do so would overwrite this one."""
        for state in changed.difference(self._changed):
            self._changed[state] = state.dict
        for state, values in self._changed.items():
            for name in state.committed_state:
                if isinstance(values.get(name), sa.SQLColumnExpression):
                    return True
        return False

    def _guard(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **options: Any) -> Any:
            if self._has_unflushed and transaction.has_changes(self._session):
                raise NeedsToRunAlone(f"has called {method.__name__}() on the session")
            self._flushes_each_job = True  # The next jobs are likely to call it too.
            return method(*arguments, **options)

        return guarded


def _refuse_commit() -> None:
    raise NeedsToRunAlone("commits by itself", applies_to_all=True)
