"""`step.run`: a function whose writes and result are committed together, once."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.orm import SessionTransaction

from ..app import transaction
from ..app.job_drafts import Inherited, JobDraft
from ..errors import StepError
from ..format.log_entries import StepFinished
from ..jobs.base import Job
from .passes import Pass


def run_step(
    steps: Pass, name: str, function: Callable[[], Any], undo: Job | None, was: str | None
) -> Any:
    """If the function gives a coroutine, so does this."""
    if not callable(function):
        raise StepError(f"step.run({name!r}, ...) takes a function, such as lambda: charge(order).")
    if undo is not None and not isinstance(undo, Job):
        raise StepError(f"The undo of the step {name!r} must be a job, such as Refund(order).")
    name = steps.reach(name, "run", was)
    steps.allow_types_of(function)
    if (error := steps.caught.replay(name, steps.history)) is not None:
        steps.forget(name)
        raise error
    if finished := steps.history.finished.get(name):
        result = steps.unpack(finished.result)
        return (
            _ready(result) if finished.awaited or inspect.iscoroutinefunction(function) else result
        )

    run = _Run(steps, name, undo)
    with run.guard():
        result = function()
        if not inspect.isawaitable(result):
            run.prepare(result, awaited=False)
    if inspect.isawaitable(result):
        steps.commits.unawaited_step = name
        return run.complete(result)
    run.commit()
    return result


class _Run:
    """One call of a step's function, up to its checkpoint."""

    def __init__(self, steps: Pass, name: str, undo: Job | None) -> None:
        self._steps, self._name = steps, name
        inherited = Inherited.of(steps.attempt.payload)
        self._undo = (
            JobDraft(steps.runtime, undo, inherited=inherited) if undo is not None else None
        )
        self._begun = time.perf_counter()
        self._checkpoint = StepFinished(name, "run")
        # If the function raises and the job catches that, the job's earlier writes must stay.
        session = steps.runtime.session()
        has_work = session is not None and transaction.has_work(session)
        self._savepoint = session.begin_nested() if session and has_work else None

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Inside this block the step runs. If it raises, its writes are rolled back."""
        try:
            with self._steps.inside(self._name):
                yield
        except BaseException as error:
            self._undo_writes(error)
            raise

    async def complete(self, awaitable: Awaitable[Any]) -> Any:
        self._steps.commits.unawaited_step = None
        with self.guard():
            result = await awaitable
            self.prepare(result, awaited=True)
        self.commit()
        return result

    def prepare(self, result: object, *, awaited: bool) -> None:
        """Whatever can be refused is refused here, before the commit."""
        checkpoint, session = self._checkpoint, self._steps.runtime.session()
        checkpoint.result, checkpoint.awaited = self._steps.pack(self._name, result), awaited
        if self._undo:
            if session and not self._undo.ready:
                session.flush()
            checkpoint.undo = self._undo.build()
        if savepoint := self._open_savepoint():
            savepoint.commit()

    def commit(self) -> None:
        self._checkpoint.seconds = round(time.perf_counter() - self._begun, 6)
        try:
            self._steps.save(self._checkpoint)
        except BaseException as error:
            self._undo_writes(error)
            raise
        self._steps.give_way_if_asked()

    def _undo_writes(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._steps.caught.note(self._name, error)
        self._steps.forget(self._name)
        if savepoint := self._open_savepoint():
            savepoint.rollback()
        elif session := self._steps.runtime.session():
            session.rollback()
            self._steps.commits.unsaved = []

    def _open_savepoint(self) -> SessionTransaction | None:
        """The function may have ended it, by a commit or a rollback of its own."""
        session = self._steps.runtime.session()
        is_open = session is not None and session.get_nested_transaction() is self._savepoint
        return self._savepoint if is_open else None


async def _ready(result: Any) -> Any:
    return result
