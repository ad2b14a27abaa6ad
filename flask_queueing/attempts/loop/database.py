"""Keeping a blocking database from deadlocking the jobs on one event loop.

If a job blocked the loop while it waited for something that a suspended job holds, neither would
ever go on. There are three such things, and for each the job waits without blocking:

- It stands in line for a connection, when a pool has none left.
- It stands in line for SQLite's write lock.
- While another job may hold row locks, its statements that could meet them run on a thread.

`share_databases` changes SQLAlchemy for the whole process, which runs nothing but such jobs.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ...app import transaction
from ...drivers.sql.dialects.sqlite import Sqlite
from ..pooling import needs_its_snapshot
from . import bridge
from .borrower import Borrower
from .lines import Line

_READ = re.compile(r"[\s(]*(select|pragma|show|rollback)\b", re.I)
_LOCKING = re.compile(r"\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b|lock\w*\(|\block in\b", re.I)

_pool_lines: WeakKeyDictionary[sa.Pool, Line] = WeakKeyDictionary()
_sqlite_lines: defaultdict[str | None, Line] = defaultdict(Line)
_threads = ThreadPoolExecutor(1000, "statement")  # It starts one only for each connection in use.


def share_databases() -> None:
    """SQLAlchemy has no event before a checkout, nor one for `session.connection()`."""
    _wrap(sa.QueuePool, "connect", _check_out)
    _wrap(Session, "connection", _lend_out)
    _wrap(Sqlite, "join", _join_sqlite)
    sa.event.listen(sa.Engine, "before_cursor_execute", _before_statement)
    sa.event.listen(sa.Engine, "after_execute", _after_statement)
    for method in ("do_execute", "do_executemany", "do_execute_no_params"):
        sa.event.listen(sa.Engine, method, partial(_execute_aside, method))
    for event in ("do_orm_execute", "before_flush", "before_commit"):
        sa.event.listen(Session, event, _note_thread)


def _wrap(cls: type, name: str, around: Callable[..., Any]) -> None:
    method = getattr(cls, name)
    setattr(cls, name, wraps(method)(lambda *args, **options: around(method, *args, **options)))


def _current_job() -> Borrower | None:
    guest = bridge.current_guest.get()
    return guest if isinstance(guest, Borrower) else None


def _check_out(connect: Callable[..., Any], pool: sa.QueuePool) -> Any:
    if not (bridge.can_wait() and (job := _current_job())):
        return connect(pool)
    overflow: int = pool._max_overflow  # noqa: SLF001  # It has no public name.
    if overflow >= 0:
        _wait_for_a_connection(job, pool, pool.size() + overflow)
    job.note_checkout(connection := connect(pool))
    return connection


def _wait_for_a_connection(job: Borrower, pool: sa.QueuePool, size: int) -> None:
    """The last one is for jobs that hold one already, or they could all wait for each other."""
    if (line := _pool_lines.get(pool)) is None:
        line = _pool_lines[pool] = Line()
    if not job.has_a_connection:
        most = size - 1 if size > 2 else size
        if line or pool.checkedout() >= most:
            job.stand_in(line, lambda: pool.checkedout() < most, at_the_front=False)
    elif pool.checkedout() >= size:
        until = time.monotonic() + pool.timeout()
        job.stand_in(
            line, lambda: pool.checkedout() < size or time.monotonic() > until, at_the_front=True
        )
        if pool.checkedout() >= size:
            raise sa.exc.TimeoutError("Other jobs hold all of the pool's connections.")


def _lend_out(connection: Callable[..., Any], session: Session, *args: Any, **options: Any) -> Any:
    _note_thread()
    result = connection(session, *args, **options)
    if job := _current_job():
        job.lent_out = session.get_transaction()
    return result


def _note_thread(*_: object) -> None:
    if not bridge.can_wait() and (job := _current_job()):
        with job.giving_back:
            job.is_used_by_threads = True


def _join_sqlite(join: Callable[..., None], dialect: Sqlite, connection: sa.Connection) -> None:
    _before_locking(connection)
    join(dialect, connection)


def _may_lock(statement: str) -> bool:
    return not _READ.match(statement) or bool(_LOCKING.search(statement))


def _reads_may_lock(connection: sa.Connection) -> bool:
    """A plain SELECT can take locks too: in a stored function, or under MySQL's SERIALIZABLE."""
    if (followed := transaction.session_on(connection)) is None:
        return False
    # Once a transaction has written, the functions that it calls are no longer noted.
    if connection in followed.writes.called or connection in followed.writes.written:
        return True
    return connection.dialect.name != "postgresql" and needs_its_snapshot(connection)


def _before_statement(connection: sa.Connection, cursor: Any, statement: str, *_: Any) -> None:
    if _may_lock(statement):
        _before_locking(connection)


def _before_locking(connection: sa.Connection) -> None:
    if (job := _current_job()) is None:
        return
    file = connection.engine.url.database
    if connection.dialect.name == "sqlite" and bridge.can_wait() and not job.has_locked(file):

        def is_free() -> bool:
            return not any(other.has_locked(file) for other in list(Borrower.with_locks))

        if (line := _sqlite_lines[file]) or not is_free():
            job.stand_in(line, is_free, at_the_front=False)
    job.note_locking(connection)


def _after_statement(*arguments: Any) -> None:
    result = arguments[-1]
    if isinstance(result, sa.CursorResult) and result.returns_rows and (job := _current_job()):
        job.note_result(result)


def _execute_aside(method: str, cursor: Any, statement: str, *rest: Any) -> bool:
    """True if the statement has run on a thread. Otherwise SQLAlchemy runs it as usual."""
    context = rest[-1]
    dialect, connection, job = context.dialect, context.root_connection, _current_job()
    if dialect.name == "sqlite" or job is None:
        return False
    if reads_may_lock := _reads_may_lock(connection):
        job.note_locking(connection)
    others_have_locks = bridge.can_wait() and Borrower.with_locks - {job}
    if not (others_have_locks and (reads_may_lock or _may_lock(statement))):
        return False
    loop, cancellation = asyncio.get_running_loop(), None
    running = loop.run_in_executor(_threads, getattr(dialect, method), cursor, statement, *rest)
    while not running.done():  # The connection is the thread's until then, whatever happens.
        try:
            bridge.wait(asyncio.wait([running]))
        except asyncio.CancelledError as error:
            cancellation = error
    failure = running.exception()
    if raised := cancellation or failure:
        raise raised
    return True
