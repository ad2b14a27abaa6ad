"""`step`, as jobs use it."""

from collections.abc import Callable, Coroutine, Iterable, Iterator
from types import UnionType
from typing import Any, TypeVar, cast, overload

import sqlalchemy as sa

from ..app.runtime import current_runtime
from ..attempts.attempt import Attempt
from ..errors import StepError
from ..jobs.base import Job
from ..jobs.current import running_attempt
from ..jobs.events import Event
from ..support.ids import digest, new_id
from .gathering import checked_jobs, gather_step
from .looping import each_step
from .passes import Pass
from .running import run_step
from .sources import chunks_of
from .waiting import Moment, sleep_step, wait_step

T = TypeVar("T")
E = TypeVar("E", bound=Event)


class Steps:
    """Durable steps. `handle` runs from the top each time, and a finished step returns its result.

    A step is known by its name. `was` gives the old name of a step that has been renamed.
    """

    @overload
    def run(
        self,
        name: str,
        function: Callable[[], Coroutine[Any, Any, T]],
        *,
        undo: Job | None = None,
        was: str | None = None,
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def run(
        self,
        name: str,
        function: Callable[[], T],
        *,
        undo: Job | None = None,
        was: str | None = None,
    ) -> T: ...

    def run(
        self,
        name: str,
        function: Callable[[], Any],
        *,
        undo: Job | None = None,
        was: str | None = None,
    ) -> Any:
        """Call `function` once, and commit its result with its writes. Await it if it is async.

        `undo` is queued if the job later fails for good or is cancelled.
        """
        steps = _current_pass()
        return run_step(steps, name, function, undo, was) if steps else function()

    def key(self) -> str:
        """Inside a step: an idempotency key for other services, the same on every attempt."""
        steps = _current_pass()
        return steps.key() if steps else digest(new_id())

    def sleep(self, name: str, until: Moment, *, was: str | None = None) -> None:
        """Go on after a duration, or at a moment. The job holds no worker meanwhile."""
        if steps := _current_pass():
            sleep_step(steps, name, until, was)

    @overload
    def wait_for(
        self,
        name: str,
        event: type[E],
        *,
        key: object,
        timeout: None = None,
        was: str | None = None,
    ) -> E: ...

    @overload
    def wait_for(
        self, name: str, event: type[E], *, key: object, timeout: Moment, was: str | None = None
    ) -> E | None: ...

    @overload
    def wait_for(
        self,
        name: str,
        event: UnionType,
        *,
        key: object,
        timeout: Moment | None = None,
        was: str | None = None,
    ) -> Any: ...

    def wait_for(
        self,
        name: str,
        event: Any,
        *,
        key: object,
        timeout: Moment | None = None,
        was: str | None = None,
    ) -> Any:
        """The earliest event with this key since the job's dispatch, or None at the timeout."""
        if (steps := _current_pass()) is None:
            raise StepError(f"The step {name!r} cannot wait under dispatch_sync(). Use dispatch().")
        return wait_step(steps, name, event, key, timeout, was)

    def gather(self, name: str, jobs: Iterable[Job], *, was: str | None = None) -> list[Any]:
        """Run jobs on any workers, and return their results in order once all have ended."""
        if (steps := _current_pass()) is None:
            return [job.dispatch_sync() for job in checked_jobs(name, jobs)]
        return gather_step(steps, name, jobs, was)

    @overload
    def each(
        self, name: str, source: Iterable[T], *, size: int = 500, was: str | None = None
    ) -> Iterator[T]: ...

    @overload
    def each(
        self, name: str, source: sa.Select[Any], *, size: int = 500, was: str | None = None
    ) -> Iterator[Any]: ...

    def each(
        self, name: str, source: Any, *, size: int = 500, was: str | None = None
    ) -> Iterator[Any]:
        """Walk through a select or an iterable, and commit after every `size` items."""
        if steps := _current_pass():
            return each_step(steps, name, source, size, was)
        found = chunks_of(name, source, size, None, current_runtime())
        return (item for chunk in found for item, _ in chunk)


def _current_pass() -> Pass | None:
    """None under `dispatch_sync`, where a job runs once and so needs no checkpoints."""
    attempt = running_attempt.get(None)
    if attempt is None or attempt.job is None:
        raise StepError("A step belongs inside a job or a queued listener, and none is running.")
    if not isinstance(attempt, Attempt):
        return None
    if attempt.steps is None:
        attempt.begin_steps()
        attempt.steps = Pass(attempt)
    return cast(Pass, attempt.steps)


step = Steps()
