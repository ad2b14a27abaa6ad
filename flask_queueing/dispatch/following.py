"""Choosing the transaction that a dispatch goes with."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Session, scoped_session

from ..app import transaction
from ..app.database import AppDatabase
from ..app.transaction import Followed, FollowedSession
from ..errors import DispatchError
from ..jobs.base import Queueable
from ..jobs.flows import Flow, label_of
from ..jobs.spec import spec_of
from ..support.annotations import field_names

# It is a context variable so that it also reaches what an event's listeners dispatch.
_given: ContextVar[Session | sa.Connection | None] = ContextVar("flask_queueing.session")


@contextmanager
def following(given: object) -> Iterator[None]:
    """Inside this block, dispatches go with the transaction of a session or a connection."""
    if isinstance(given, scoped_session):
        given = given()
    if not isinstance(given, Session | sa.Connection):
        raise DispatchError(
            f"The session is wrong: a {type(given).__name__} has no transaction to follow. "
            "Pass a Session, or the connection of `with engine.begin() as connection`."
        )
    previous = _given.set(given)
    try:
        yield
    finally:
        _given.reset(previous)


def transaction_for(item: object, database: AppDatabase | None) -> Followed | None:
    """The one that was given, else that of the item's models, else that of `db.session`."""
    given = _given.get(None)
    if isinstance(given, Session):
        return _transaction_of(given, database)
    if given is not None and not (database and given is database.test_connection()):
        return transaction.session_on(given) or transaction.follow_connection(given)
    if database is None:
        return None
    session = database.existing_session()
    own = transaction.followed_so_far(session) if session else None
    # Looking through the arguments is worth it only if another session is at work.
    for other in transaction.open_in_this_thread():
        if other is not own and isinstance(other, FollowedSession):
            return _transaction_of_models(item, database) or own
    return own


def _transaction_of(session: Session, database: AppDatabase | None) -> Followed:
    """A session that has joined a connection's transaction may have committed into that one."""
    followed, bind = transaction.follow_session(session), session.bind
    if followed.has_uncommitted() or not isinstance(bind, sa.Connection):
        return followed
    if not bind.in_transaction() or (database and bind is database.test_connection()):
        return followed
    return transaction.follow_connection(bind)


def _transaction_of_models(item: object, database: AppDatabase) -> Followed | None:
    holders = {_transaction_of(session, database) for session in set(_sessions_in(item, set()))}
    busy = [followed for followed in holders if followed.has_uncommitted()]
    if len(busy) > 1:
        raise DispatchError(
            f"The models of {label_of(item)} are in several sessions with uncommitted writes. "
            "Name the one that commits last, with dispatch(session=...)."
        )
    return busy[0] if busy else None


def _sessions_in(value: object, seen: set[int]) -> Iterator[Session]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if sa.inspect(type(value), raiseerr=False):
        state: InstanceState[object] | None = sa.inspect(value, raiseerr=False)
        if state and state.session:
            yield state.session
    else:
        for part in _parts_of(value):
            yield from _sessions_in(part, seen)


def _parts_of(value: object) -> list[object]:
    if isinstance(value, Queueable):
        return list(spec_of(type(value)).arguments.read(value).values())
    if isinstance(value, Flow):
        return list(value.parts)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    return [getattr(value, name, None) for name in field_names(type(value)) or ()]
