"""Running `async def` handlers from synchronous code."""

import asyncio
import contextvars
import inspect
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import CoroutineType
from typing import Any

from ..jobs.interrupts import Interrupt
from ..jobs.spec import Spec
from .interrupting import current_interrupter
from .loop import bridge


class _Loop:
    """A thread keeps its event loop, because services such as HTTP clients are tied to one."""

    def __init__(self) -> None:
        loop = new_loop()
        self.runner = asyncio.Runner(loop_factory=lambda: loop)
        weakref.finalize(self, loop.close)


_local = threading.local()
# The tasks that the running handler has started, itself or through other tasks.
_started: ContextVar[set[asyncio.Task[Any]]] = ContextVar("flask_queueing.tasks")


def new_loop() -> asyncio.AbstractEventLoop:
    """A loop that knows which job each of its tasks belongs to."""
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_make_task)
    return loop


def can_share_a_loop(spec: Spec) -> bool:
    """The jobs of a bulk group run in turn, so they get a thread even if they are async."""
    return inspect.iscoroutinefunction(spec.arguments.handler) and not spec.options.bulk


def resolve(result: Any) -> Any:
    """What a handler returned; for an `async def`, what it returns when it has run."""
    if type(result) is not CoroutineType:
        return result
    try:
        return _run(result)
    except BaseExceptionGroup as group:  # `fail()` or `release()` in a task of a TaskGroup
        raise next((e for e in group.exceptions if isinstance(e, Interrupt)), group) from None


def _run(coroutine: Any) -> Any:
    if bridge.can_wait():
        return bridge.run_coroutine(_with_its_tasks(coroutine))
    context = contextvars.copy_context()
    if _is_inside_a_loop():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(context.run, asyncio.run, coroutine).result()
    if not hasattr(_local, "loop"):
        _local.loop = _Loop()
    return _local.loop.runner.run(_with_its_tasks(coroutine), context=context)


async def _with_its_tasks(coroutine: Any) -> Any:
    """End the tasks that a handler leaves behind, or they would go on during a later job."""
    tasks: set[asyncio.Task[Any]] = set()
    outer_tasks = _started.set(tasks)
    interrupter = current_interrupter()
    if interrupter and interrupter.task:
        interrupter = None  # This is a handler that another one has called.
    try:
        if interrupter:
            interrupter.task, interrupter.coroutine = asyncio.current_task(), coroutine
        return await coroutine
    finally:
        while unfinished := [task for task in tasks if not task.done()]:
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        if interrupter:
            interrupter.task = interrupter.coroutine = None
        _started.reset(outer_tasks)


def _make_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
) -> asyncio.Task[Any]:
    if guest := bridge.current_guest.get():
        task = asyncio.Task(bridge.as_task_of(guest, coroutine), loop=loop, **options)
        task.add_done_callback(lambda _: coroutine.close())  # in case it never got to start
    else:
        task = asyncio.Task(coroutine, loop=loop, **options)
    if (tasks := _started.get(None)) is not None:
        tasks.add(task)
        task.add_done_callback(tasks.discard)
    return task


def _is_inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
