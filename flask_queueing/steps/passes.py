"""One pass through a job's steps: from the top of `handle` to its end, or to the next wait."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

from ..admin.actions import cancel_requests
from ..app import transaction
from ..app.restoring import pack_value, restore_value
from ..attempts.attempt import Attempt
from ..drivers.base import Driver
from ..errors import DispatchError, StepError, StoreUnavailable
from ..format.log_entries import Checkpoint, ErrorsDropped, Rewound, StepKind
from ..format.notices import AtCheckpoint, AtStep
from ..format.outcomes import Cancelled, Returned, Suspended
from ..format.shapes import Types
from ..jobs.events import event_classes
from ..jobs.interrupts import Fail, Release
from ..rules.steps import StepHistory, last_final_failure
from ..support.annotations import resolvable_annotations
from ..support.ids import digest
from .catching import CaughtErrors

MOST_STEPS = 50_000
MOST_RESULT_BYTES = 64 * 2**20  # for all the steps of one job together
LONGEST_NAME = 200
_LOOK_FOR_CANCEL_EVERY = 0.1


class OpenLoop(Protocol):
    """A `step.each` that has begun, and whose end is not committed yet."""

    def before_release(self) -> None: ...

    def before_next_step(self) -> None: ...


class Pass:
    """Knows which steps the attempt has reached, replays the finished ones, and saves new ones."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.runtime, self.driver = attempt.runtime, attempt.driver
        self.commits = attempt.commits
        self.current: str | None = None  # the step whose function or loop is running
        self.loop: OpenLoop | None = None
        self.caught = CaughtErrors(self.pack, self.unpack)
        self._key_names: dict[str, str] = {}
        self._reached: set[str] = set()
        # A worker looks for requests to cancel too, so its short jobs need not.
        first_look = _LOOK_FOR_CANCEL_EVERY if attempt.interrupter else 0
        self._look_for_cancel_at = time.monotonic() + first_look
        self._annotated: dict[str, object] = {}
        self._types = Types(self._annotations, self.runtime.packages)
        # A worker of 0.1.0 drops `has_log` from the status, but leaves some status behind.
        if attempt.stored.raw_status and not self.commits.log.is_loaded:
            self.commits.log.load()
            self.commits.stop_if_settled()

    @property
    def history(self) -> StepHistory:
        return self.commits.log.steps

    def reach(self, name: str, kind: StepKind, was: str | None) -> str:
        """Note that the job has come to a step. Returns the name that its checkpoints have."""
        self.commits.check_may_go_on()
        name = check_name(name)
        if self.current is not None:
            raise StepError(
                f"The step {name!r} was called while the step {self.current!r} runs. Steps go one "
                "after another: move it out, or use step.gather() for jobs that run side by side. "
                "A `break` ends a step.each() only if no variable holds it."
            )
        if self.loop:
            self.loop.before_next_step()
        first_name = name if was is None else check_name(was)
        if (
            first_name != name
            and self.history.kind_of(first_name)
            and not self.history.kind_of(name)
        ):
            name = first_name
        if name in self._reached:
            raise StepError(
                f"The step {name!r} was reached twice. Give each its own name, as in "
                'f"charge {order.id}".'
            )
        stored_kind = self.history.kind_of(name)
        if stored_kind not in (None, kind):
            raise StepError(
                f"The step {name!r} was a step.{stored_kind}(). Give this one a new name."
            )
        if stored_kind is None and len(self.history.finished) >= MOST_STEPS:
            raise StepError(
                f"A job can have {MOST_STEPS:,} steps, and {name!r} is one more. "
                "Use step.each() for a long loop."
            )
        self._reached.add(name)
        self._key_names[name] = first_name
        if self._was_reached_on_an_earlier_pass(name):
            self._discard_repeated_work()
        return name

    def forget(self, name: str) -> None:
        """The step has raised, so the job may try it again in this pass."""
        self._reached.discard(name)

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        self.current = name
        self.attempt.tell_worker(AtStep(name))
        try:
            yield
        finally:
            self.current = None
            self.attempt.tell_worker(AtStep(""))

    def key(self) -> str:
        if self.current is None:
            raise StepError("step.key() belongs inside the function of a step.run().")
        # A step that has been undone is new to other services too.
        times_undone = len(self.history.redone.get(self.current, ()))
        return digest(self.attempt.stored.id, self._key_names[self.current], times_undone)

    def save(self, checkpoint: Checkpoint) -> list[Driver]:
        """Commit the session's writes with a checkpoint. Returns the stores that hold it."""
        earlier = [*self._opening_entries(), *self.caught.unsaved()]
        stores = self.commits.commit_checkpoint(*earlier, checkpoint)
        self.caught.note_saved()
        self.attempt.start_tries_afresh()
        self.attempt.tell_worker(AtCheckpoint(time.monotonic()))
        return stores

    def give_way_if_asked(self) -> None:
        """Nothing is lost by ending the attempt right after a checkpoint."""
        attempt = self.attempt
        if attempt.stored.id in attempt.cache.cancelled or self._is_asked_to_cancel():
            self.commits.stop(Cancelled(had_started=True))
        if attempt.is_stopping():
            self.commits.stop(Returned())

    def suspend(self, outcome: Suspended) -> NoReturn:
        if self.commits.unsaved:
            self.commits.commit_checkpoint()
        self.commits.stop(Cancelled(had_started=True) if self._is_asked_to_cancel() else outcome)

    def is_cut_short(self, name: str) -> bool:
        pause = self.attempt.status.pause
        return pause is not None and pause.step == name and pause.cut_short

    def before_release(self) -> None:
        if self.loop:
            self.loop.before_release()

    def after_handle_raised(self, error: BaseException) -> None:
        """A step whose error the job has not got over must run again on the next try."""
        is_its_own_ending = isinstance(error, Exception | Fail | Release)
        if is_its_own_ending and (names := self.caught.steps_behind(error)):
            self.commits.unsaved = []
            self.commits.commit_checkpoint(ErrorsDropped(names))

    def allow_types_of(self, function: Callable[..., Any]) -> None:
        """A step's result may also be of a class that its function's annotations name."""
        if inspect.isfunction(function) or inspect.ismethod(function):
            self._annotated.update((repr(hint), hint) for hint in resolvable_annotations(function))

    def pack(self, name: str, value: object) -> str:
        if value is None:
            return ""
        sealed = self.attempt.payload.encrypted
        try:
            packed = pack_value(self.runtime, self._types, f"step {name!r}", value, sealed=sealed)
        except DispatchError as error:
            raise StepError(f"The result of the step {name!r} cannot be stored: {error}") from None
        if self.history.result_bytes + len(packed) > MOST_RESULT_BYTES:
            raise StepError(
                f"With the step {name!r}, the job's results come to over "
                f"{MOST_RESULT_BYTES // 2**20} MiB. Return keys, and not the data itself."
            )
        return packed

    def unpack(self, stored: str) -> Any:
        return restore_value(self.runtime, self._types, stored) if stored else None

    def _opening_entries(self) -> list[Checkpoint]:
        """A failure from before the job's first checkpoint has undone none of its steps."""
        failure = 0 if self.history.size else last_final_failure(self.attempt.status)
        return [Rewound([], failure)] if failure else []

    def _annotations(self) -> list[object]:
        job_class = type(self.attempt.job)
        return [
            *self._annotated.values(),
            *resolvable_annotations(job_class),
            *event_classes.values(),
        ]

    def _was_reached_on_an_earlier_pass(self, name: str) -> bool:
        history, calls = self.history, self.caught.calls_of(name)
        if name in history.redone or name in history.finished:
            return True
        # A step whose errors were caught may be called more often than it was before.
        is_among_earlier_calls = calls < max(len(history.errors.get(name, ())), 1)
        return history.kind_of(name) is not None and is_among_earlier_calls

    def _discard_repeated_work(self) -> None:
        """What the job has written since the step before was committed on an earlier pass."""
        if self.commits.unsaved:  # A deploy has put a new loop in front of this step.
            self.commits.commit_checkpoint()
        elif (session := self.runtime.session()) and transaction.has_work(session):
            session.rollback()

    def _is_asked_to_cancel(self) -> bool:
        if time.monotonic() < self._look_for_cancel_at:
            return False
        self._look_for_cancel_at = time.monotonic() + _LOOK_FOR_CANCEL_EVERY
        try:
            return bool(cancel_requests(self.driver, [self.attempt.stored.id]))
        except StoreUnavailable:
            return False  # The job can go on without its queue's store.


def check_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and len(name) <= LONGEST_NAME):
        raise StepError(f"A step's name comes first, as text of up to {LONGEST_NAME} characters.")
    return name.encode(errors="backslashreplace").decode()
