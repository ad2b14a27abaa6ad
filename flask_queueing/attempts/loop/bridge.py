"""Letting plain code wait on the event loop.

An attempt is plain code, and so are SQLAlchemy and the middleware. Each task of a job therefore
runs in a greenlet, which passes whatever it awaits on to the loop. So `resolve()` can await a
handler, and a query can wait for a connection, while the other jobs go on.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped, unused-ignore]

T = TypeVar("T")

_MOST_IDLE = 2000


class Guest:
    """One job on a shared loop. A subclass hears when any of its tasks runs."""

    # While one of its tasks waits inside plain code, this is that task's greenlet, and a future for
    # the end of the wait. The others stand still, because they count on running only at an `await`.
    pause: "tuple[_Bridge, asyncio.Future[None]] | None" = None

    def before_step(self) -> None:
        """One of its tasks is about to run."""

    def before_await(self) -> None:
        """That task has come to an `await` that suspends it."""

    def after_step(self) -> None:
        """That task has handed the loop back."""


class _Bridge(greenlet):  # type: ignore[misc, unused-ignore]
    """Runs one function after another, because a new greenlet costs as much as a tiny job."""

    idle: "list[_Bridge]" = []

    guest: Guest | None = None
    function: Callable[[], Any] | None = None  # until it has ended
    result: Any = None
    error: BaseException | None = None

    def run(self, *_: object) -> None:
        loop_side: Any = self.parent
        while self.function:
            try:
                self.result = self.function()
            except BaseException as error:
                self.error = error
            self.function = None
            loop_side.switch()

    def finish(self) -> Any:
        result, error = self.result, self.error
        self.guest = self.result = self.error = self.gr_context = None
        if len(self.idle) < _MOST_IDLE:
            self.idle.append(self)
        if error is not None:
            raise error
        return result


current_guest: ContextVar[Guest | None] = ContextVar("flask_queueing.guest", default=None)


def can_wait() -> bool:
    """Whether the caller is on a shared loop, and may use `run_coroutine` and `wait`."""
    return type(getcurrent()) is _Bridge


@types.coroutine
def call(guest: Guest, function: Callable[[], T]) -> Generator[Any, None, T]:
    """Await a plain function."""
    bridge: Any = None
    thrown: BaseException | None = None
    while True:
        while guest.pause and guest.pause[0] is not bridge:
            try:
                yield from asyncio.shield(guest.pause[1])
            except asyncio.CancelledError as error:
                if bridge is None:
                    raise
                thrown = error
        if bridge is None:
            bridge = _Bridge.idle.pop() if _Bridge.idle else _Bridge()
            bridge.guest, bridge.function = guest, function
            bridge.gr_context = getcurrent().gr_context
        guest.before_step()
        awaited = bridge.switch(thrown)
        guest.after_step()
        if bridge.function is None:
            return bridge.finish()  # type: ignore[no-any-return]
        try:
            thrown = yield awaited
        except BaseException as error:
            thrown = error


async def as_task_of(guest: Guest, coroutine: Coroutine[Any, Any, T]) -> T:
    return await call(guest, partial(run_coroutine, coroutine))


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    bridge: Any = getcurrent()
    return _pass_on(coroutine, bridge.guest.before_await)  # type: ignore[no-any-return]


def wait(awaitable: Awaitable[T]) -> T:
    """Wait in the middle of plain code. Only other jobs run meanwhile."""
    bridge: Any = getcurrent()
    end = asyncio.get_running_loop().create_future()
    bridge.guest.pause = bridge, end
    try:
        return _pass_on(awaitable.__await__(), lambda: None)  # type: ignore[no-any-return]
    finally:
        bridge.guest.pause = None
        end.set_result(None)


def _pass_on(steps: Any, before_await: Callable[[], None]) -> Any:
    """Do for a coroutine what `await` would."""
    loop_side: Any = getcurrent().parent
    thrown = None
    while True:
        try:
            awaited = steps.send(None) if thrown is None else steps.throw(thrown)
        except StopIteration as end:
            return end.value
        before_await()
        thrown = loop_side.switch(awaited)
