"""Finding the caller's own transaction where it is in the way of a write to the store.

SQLite has one writer, so a dispatch on another connection would wait for its own caller. And a
commit beside an open read makes the reader's next write fail with "database is locked".
"""

import sqlalchemy as sa
from flask import has_app_context

from ..app import transaction
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..app.transaction import Followed


def lock_holder(runtime: Runtime, connection: Connection) -> Followed | None:
    """The transaction that has to end before this connection's store can be written."""
    if not (runtime.database and connection.shares_app_database):
        return None
    if lent := runtime.database.test_connection():
        # There is no lock to wait for, but the session's rollback would take our rows with it.
        session = transaction.session_on(lent)
        return session if session and session.writes.written else None
    for followed, each in _sqlite_connections(runtime, connection):
        if followed.writes.holds_write_lock(each):
            return followed
    return None


def open_reader(runtime: Runtime, connection: Connection) -> Followed | None:
    """The transaction whose next write would fail if this connection's store were written now."""
    if runtime.database is None or connection.relays_elsewhere:
        return None
    for followed, each in _sqlite_connections(runtime, connection):
        if transaction.holds_sqlite_snapshot(each) and not runtime.database.test_connection():
            return followed
    return None


def _sqlite_connections(
    runtime: Runtime, connection: Connection
) -> list[tuple[Followed, sa.Connection]]:
    files = connection.sqlite_files
    if not files:
        return []
    candidates = transaction.open_in_this_thread()
    # An async view runs in another thread than the one where its session may have begun.
    if has_app_context() and (session := runtime.session()):
        own = transaction.followed_so_far(session)
        if own and own not in candidates:
            candidates.append(own)
    return [
        (followed, each)
        for followed in candidates
        for each in followed.own_connections()
        if each.engine.url.database in files
    ]
