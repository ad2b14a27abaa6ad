"""The session that the jobs of a bulk group share, and what keeps one from undoing another's work.

Each job has to find the data as the earlier ones have left it. Two things stand in the way.

Their changes stay unflushed for as long as that is safe, because one flush for all is what makes
a group fast. Once a job has done something that needs the earlier changes in the database, each
further job is flushed as it ends. If some were still unflushed, it is too late, and the group is
split.

And all their models were loaded at the start. So whatever a job may have changed in the database,
and not in those models, is expired when it ends.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Mapper, Session, class_mapper
from sqlalchemy.orm.attributes import instance_state

from ..app import transaction
from ..app.runtime import Runtime
from ..jobs.interrupts import NeedsToRunAlone
from .derived_values import Attribute, DerivedValues
from .earlier_changes import EarlierChanges
from .own_scope import OwnScope

# Each of these throws away the changes that a model holds, whichever job has made them.
_DISCARDING = ("expire", "expire_all", "expunge", "expunge_all", "refresh")
_MOST_UNFLUSHED = 100  # models; each job is followed by a look at all of them


class SharedSession:
    """Watches the session while the group's jobs are called."""

    scope: OwnScope | None = None  # of the job whose turn it is

    def __init__(self, runtime: Runtime, session: Session) -> None:
        self._runtime, self._session = runtime, session
        self._transaction = transaction.follow_session(session)
        self._derived = DerivedValues()
        self.has_dropped_models = False  # Those of a waiting job may be expired, detached or gone.
        self._is_guarded = self._is_flushing = self._flushes_each_job = False
        self._refusal: NeedsToRunAlone | None = None
        # What earlier jobs have left unflushed: anything at all, and the models that they changed.
        self._has_unflushed = False
        self._earlier = EarlierChanges()
        self._may_have_changed_any_row = False  # This is about the job that is running.
        self._written: set[Attribute] = set()  # by any job so far
        self._has_flush_listeners = False  # on any model that has those attributes

    @property
    def is_in_use(self) -> bool:
        """False after the jobs' turns, and inside an app context that a job has pushed itself."""
        return self._is_guarded and self._runtime.session() is self._session

    @contextmanager
    def guarded(self) -> Iterator[None]:
        session, followed = self._session, self._transaction
        followed.before_own_commit = self._refuse_commit
        followed.writes.before_statement = self._before_statement
        # SQLAlchemy has no events for most of these, so this one session gets other methods.
        methods = {name: self._guard(getattr(session, name)) for name in _DISCARDING}
        methods["flush"] = self.flush
        vars(session).update(methods)
        self._is_guarded = True
        try:
            yield
        finally:
            self._is_guarded = False
            followed.before_own_commit = followed.writes.before_statement = None
            for name in methods:
                delattr(session, name)

    def flush(self, *arguments: Any, **options: Any) -> None:
        """Every flush comes here, also a job's own and an autoflush."""
        if self._has_unflushed and self.scope and self.scope.has_values:
            self._refuse("has set values in g or in a context variable, and others had not")
        self._look_at_changes()
        was_flushing, self._is_flushing = self._is_flushing, True
        try:
            type(self._session).flush(self._session, *arguments, **options)
        finally:
            self._is_flushing = was_flushing
        self._has_unflushed, self._earlier = False, EarlierChanges()

    def after_job(self, *, must_flush: bool) -> None:
        """Get the session ready for the next job. `must_flush` holds for all further ones too."""
        session = self._session
        if self._refusal:  # The job has caught it.
            raise self._refusal
        if not (self.is_in_use and transaction.followed_so_far(session) is self._transaction):
            self._refuse("has rolled back or closed the session")
        if must_flush or (self.scope and self.scope.has_values):
            self._flushes_each_job = True
        unflushed = self._look_at_changes()
        if self._may_have_changed_any_row or self._has_flush_listeners:
            self.flush()
            self._expire_all()
            self._may_have_changed_any_row = False
        elif self._derived.outdated_in(session):
            self.flush()
            for model, names in self._derived.outdated_in(session):
                session.expire(model, names)
            self._note_dropped_models()  # The flush may have deleted orphans.
        elif self._flushes_each_job or unflushed > _MOST_UNFLUSHED:
            self.flush()
        else:
            self._has_unflushed = unflushed > 0
            self._earlier.add(_changed_models(session) - self._earlier.models)

    def _look_at_changes(self) -> int:
        """Take note of what the session has not flushed yet. Returns the number of models."""
        session = self._session
        changed, added = _changed_models(session), session.new
        if not self._earlier.are_untouched():
            if self._earlier.are_overwritten_by_sql():
                self._refuse("has given a SQL expression to a model that another had changed")
            self._earlier = EarlierChanges()  # They are all looked at again.
        attributes: set[Attribute] = set()
        for state in changed - self._earlier.models:
            for name in state.committed_state:
                attributes.add((state.mapper, name))
                if isinstance(state.dict.get(name), sa.SQLColumnExpression):
                    self._flushes_each_job = True  # Only the database knows its value.
        if added:
            for kind in set(map(type, added)):
                mapper: Mapper[Any] = class_mapper(kind)
                attributes.update((mapper, column.key) for column in mapper.column_attrs)
        if not attributes <= self._written:
            self._note_attributes(attributes)
        if session.deleted:  # The database may pass that on to other rows.
            self._may_have_changed_any_row = True
        return len(changed) + len(added)

    def _note_attributes(self, attributes: set[Attribute]) -> None:
        """These are about to be written, and the group has not met all of them before."""
        self._derived.note_changes(attributes - self._written)
        self._written |= attributes
        mappers = {mapper for mapper, _ in self._written}
        self._has_flush_listeners = any(map(_has_flush_listeners, mappers))
        if len({self._session.get_bind(mapper).engine for mapper in mappers}) > 1:
            # The group's commit would refuse this too, but only after all the jobs have run.
            self._refuse("writes to a second database", applies_to_all=True)

    def _before_statement(self, effect: transaction.Effect) -> None:
        if self._is_flushing:
            return
        # Not every statement is preceded by an autoflush.
        self._need_earlier_changes("has run a query without a flush")
        if effect.writes or effect.functions:
            self._may_have_changed_any_row = True
        if effect.locks_rows:
            # A query does not refresh the models that the session has, and the job may be about to
            # lock one that was loaded for another job.
            if transaction.has_changes(self._session):
                self._refuse("has locked rows without a flush")
            self._expire_all()

    def _expire_all(self) -> None:
        """Unlike `session.expire_all`, this spends no time on those that are expired already."""
        for model in self._session.identity_map.values():
            if not instance_state(model).expired:
                Session.expire(self._session, model)
        self._note_dropped_models()

    def _note_dropped_models(self) -> None:
        self.has_dropped_models = self._flushes_each_job = True

    def _guard(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **options: Any) -> Any:
            self._need_earlier_changes(f"has called {method.__name__}() on the session")
            self._note_dropped_models()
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


def _changed_models(session: Session) -> set[InstanceState[Any]]:
    """`session.dirty` has the same models, at several times the cost."""
    return session.identity_map._modified  # noqa: SLF001


def _has_flush_listeners(mapper: Mapper[Any]) -> bool:
    """They may write to other rows, say to keep a count."""
    return bool(mapper.dispatch.after_insert or mapper.dispatch.after_update)
