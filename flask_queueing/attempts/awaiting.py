"""Running `async def` handlers from synchronous code."""

import asyncio
import contextvars
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import CoroutineType
from typing import Any

from ..jobs.interrupts import Interrupt


class _Loop:
    """A thread keeps its event loop, because services such as HTTP clients are tied to one."""

    def __init__(self) -> None:
        loop = asyncio.new_event_loop()
        self.runner = asyncio.Runner(loop_factory=lambda: loop)
        weakref.finalize(self, loop.close)


_local = threading.local()


def resolve(result: Any) -> Any:
    """What a handler returned; for an `async def`, what it returns when it has run."""
    if type(result) is not CoroutineType:
        return result
    try:
        return _run(result)
    except BaseExceptionGroup as group:  # `fail()` or `release()` in a task of a TaskGroup
        raise next((e for e in group.exceptions if isinstance(e, Interrupt)), group) from None


def _run(coroutine: Any) -> Any:
    context = contextvars.copy_context()
    if _is_inside_a_loop():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(context.run, asyncio.run, coroutine).result()
    if not hasattr(_local, "loop"):
        _local.loop = _Loop()
    return _local.loop.runner.run(coroutine, context=context)


def _is_inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
