"""Interrupting one attempt, at its timeout or because it was cancelled, and no other.

The request comes from another thread. From that moment the attempt can commit nothing. How the
interruption then reaches the job depends on where it runs:

- An `async def` handler's task is cancelled.
- On the main thread, a signal's handler raises it. That also ends a sleep or a read from a socket.
- Under gevent, it is thrown into the job's greenlet.
- Any other thread cannot be reached, and meets it when it tries to commit.

A query is cancelled in each case. The interruption lands only once, so that `finally` can do its
work, and it waits while the queue's own bookkeeping is on the stack.
"""

import asyncio
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any

import sqlalchemy as sa
from greenlet import getcurrent  # type: ignore[import-untyped, unused-ignore]
from sqlalchemy.orm import Session

from ..jobs.interrupts import Stop, TimeIsUp
from . import stacks, unpatched
from .queries import cancel_query

SIGNAL = signal.SIGURG  # Apps have no use for it, and it is harmless if a job resets its handler.
_ROLL_BACK_EVERY = 0.5  # seconds

_current: ContextVar["Interrupter | None"] = ContextVar("flask_queueing.interrupter", default=None)
_cancelling = unpatched.new_lock()  # held while queries are being cancelled
_main_thread: int | None = None  # known once this process can be interrupted
_gevent_hub: Any = None


class Interrupter:
    """The way to interrupt one attempt. `request` and `persist` are for another thread."""

    cause: TimeIsUp | Stop | None = None
    is_exposed = False  # The job's own code may be running, and its last commit has not begun.
    is_over = False
    # While an `async def` handler runs: the task that runs it, and its coroutine.
    task: "asyncio.Task[Any] | None" = None
    coroutine: Any = None

    _has_landed = False
    _landed_in: "asyncio.Task[Any] | None" = None
    _greenlet: Any = None
    _thread = 0
    _cancelled_at = 0.0

    def __init__(self) -> None:
        self.connections: set[sa.Connection] = set()  # on which the job has a transaction

    def open(self) -> None:
        self._greenlet, self._thread = getcurrent(), unpatched.thread_id()
        _current.set(self)
        self.is_exposed = True

    def close(self) -> None:
        """A thread that the job has left behind keeps its context, and so still cannot commit."""
        self.is_exposed, self.is_over, self._greenlet = False, True, None
        _current.set(None)
        if self.connections:
            self.connections.clear()
            self._wait_for_cancelling()

    def frames(self) -> list[FrameType]:
        """Where the job is, innermost first."""
        greenlet, coroutine = self._greenlet, self.coroutine
        if greenlet is None:
            return []
        if coroutine is not None and not coroutine.cr_running:
            return stacks.awaiting(coroutine)
        running = sys._current_frames().get(self._thread)  # noqa: SLF001
        return stacks.outwards(greenlet.gr_frame or running)

    def request(self, cause: TimeIsUp | Stop) -> None:
        with _cancelling:
            self.cause = cause
            self._reach()  # This comes first, so that the job does not see its query's own error.
            self._cancel_queries()

    def persist(self) -> bool:
        """Call this again and again after `request`, until it returns False."""
        if self._is_out_of_reach and time.monotonic() > self._cancelled_at + _ROLL_BACK_EVERY:
            with _cancelling:  # The job runs on, and may have taken new locks.
                self._cancel_queries()
        return self._reach()

    def _cancel_queries(self) -> None:
        self._cancelled_at = time.monotonic()
        for connection in list(self.connections):
            cancel_query(connection, roll_back=self._is_out_of_reach)

    def _reach(self) -> bool:
        task, greenlet = self.task, self._greenlet
        if self.is_over or (self._has_landed and task in (None, self._landed_in)):
            return False
        if task is not None:
            with suppress(RuntimeError):  # The loop has been closed since.
                task.get_loop().call_soon_threadsafe(self._cancel, task)
        elif _gevent_hub is not None and greenlet is not None:
            _gevent_hub.loop.run_callback_threadsafe(self._throw_into, greenlet)
        if self._is_on_main_thread:
            signal.pthread_kill(self._thread, SIGNAL)
        return True

    def raise_if_it_may_land(self, frame: FrameType) -> None:
        """The signal has found this job running."""
        if stacks.is_shared_machinery(frame) or not self._may_land(frame):
            return
        task = asyncio.current_task(self.task.get_loop()) if self.task else None
        if self.task and not task:
            return  # The loop itself is running, and `_cancel` will do.
        assert self.cause is not None
        with _cancelling:  # Its query is cancelled first, or it would go on in the server.
            self._has_landed, self._landed_in = True, task
        raise self.cause

    def note_end_of_transaction(self, connection: sa.Connection) -> None:
        self.connections.discard(connection)
        self._wait_for_cancelling()

    def _wait_for_cancelling(self) -> None:
        """No other job may get a connection while this one's query on it is being cancelled."""
        if self.cause:
            with _cancelling:
                pass

    @property
    def _is_on_main_thread(self) -> bool:
        return self._thread == _main_thread

    @property
    def _is_out_of_reach(self) -> bool:
        return not (self._is_on_main_thread or self.task or self._has_landed)

    def _may_land(self, frame: FrameType | None) -> bool:
        is_due = self.cause is not None and self.is_exposed and not self._has_landed
        return is_due and not stacks.is_in_bookkeeping(stacks.outwards(frame))

    def _cancel(self, task: "asyncio.Task[Any]") -> None:
        if task is not self.task or task is self._landed_in:
            return
        # If it has landed in a task that the job started, the job itself may not have heard.
        if self._has_landed or self._may_land(self._greenlet.gr_frame):
            self._has_landed, self._landed_in = True, task
            task.cancel()

    def _throw_into(self, greenlet: Any) -> None:
        if self.task is None and self._may_land(greenlet.gr_frame):
            self._has_landed = True
            greenlet.throw(self.cause)


def current_interrupter() -> Interrupter | None:
    return _current.get()


def stop_if_interrupted() -> None:
    if (interrupter := _current.get()) and interrupter.cause:
        raise interrupter.cause


def allow_interruptions(engines: Iterable[sa.Engine], *, runs_tasks: bool) -> None:
    """Prepare a worker's child, on its main thread. Queries on `engines` can be cancelled."""
    global _main_thread, _gevent_hub
    _main_thread = unpatched.thread_id()
    if unpatched.is_patched() and not runs_tasks:
        _gevent_hub = sys.modules["gevent"].get_hub()
    signal.signal(SIGNAL, _on_signal)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGNAL])
    for engine in engines:
        sa.event.listen(engine, "begin", _on_begin)
    # A listener on the class runs before those on an engine, one of which may commit.
    sa.event.listen(sa.Engine, "commit", _on_commit)
    sa.event.listen(sa.Engine, "rollback", _on_rollback)
    sa.event.listen(Session, "before_commit", _on_session_commit, insert=True)


def _on_signal(_: int, frame: FrameType | None) -> None:
    """The context is that of whatever is running, so this can never reach another job."""
    if (interrupter := _current.get()) and frame:
        interrupter.raise_if_it_may_land(frame)


def _on_begin(connection: sa.Connection) -> None:
    if interrupter := _current.get():
        interrupter.connections.add(connection)


def _on_rollback(connection: sa.Connection) -> None:
    if interrupter := _current.get():
        interrupter.note_end_of_transaction(connection)


def _on_session_commit(_: Session) -> None:
    stop_if_interrupted()


def _on_commit(connection: sa.Connection) -> None:
    if (interrupter := _current.get()) is None:
        return
    interrupter.note_end_of_transaction(connection)
    if not interrupter.cause:
        return
    if stacks.is_in_a_store(stacks.outwards(sys._getframe())):  # noqa: SLF001
        return  # The queue has its own work to do, such as releasing the job's locks.
    # After a commit has raised, SQLAlchemy assumes that the transaction is over.
    with suppress(Exception):
        connection.dialect.do_rollback(connection.connection)
    raise interrupter.cause
