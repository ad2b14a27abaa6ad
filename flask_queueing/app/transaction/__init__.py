"""Following the app's transactions: have they uncommitted writes, and how do they end?"""

from .connections import follow_connection, watch_engine
from .followed import (
    CommitHandler,
    Deferred,
    Followed,
    GoesAhead,
    keep_transactions_apart,
    open_in_this_thread,
)
from .sessions import (
    FollowedSession,
    before_teardown,
    borrowing,
    commit_and_report,
    connections_of,
    follow_session,
    followed_so_far,
    has_changes,
    has_uncommitted,
    has_work,
    session_on,
    watch_sessions,
)
from .writes import Effect, holds_sqlite_snapshot, is_in_sqlite_transaction

__all__ = [
    "CommitHandler",
    "Deferred",
    "Effect",
    "Followed",
    "FollowedSession",
    "GoesAhead",
    "before_teardown",
    "borrowing",
    "commit_and_report",
    "connections_of",
    "follow_connection",
    "follow_session",
    "followed_so_far",
    "has_changes",
    "has_uncommitted",
    "has_work",
    "holds_sqlite_snapshot",
    "is_in_sqlite_transaction",
    "keep_transactions_apart",
    "open_in_this_thread",
    "session_on",
    "watch_engine",
    "watch_sessions",
]
