"""Calling a job's `handle`: with its middleware, its services and its commit."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from ..admin.admin import Admin
from ..app.drafts import Draft, draft
from ..app.job_drafts import Inherited
from ..app.runtime import Runtime
from ..errors import DefinitionError, QueueError
from ..format.outcomes import Done, Outcome, Skipped
from ..format.payload import Payload
from ..format.stored import StoredJob
from ..jobs.base import Dispatchable, Middleware, Queueable
from ..jobs.info import BatchInfo
from ..jobs.interrupts import Fail, Release, Stop
from ..jobs.options import NO_OPTIONS, Options
from ..jobs.spec import Spec
from ..support.text import printable
from .awaiting import resolve
from .interrupting import stop_if_interrupted


class Stage(Enum):
    """How far a job has got. What an error means depends on where it was raised."""

    LOADING = auto()
    MIDDLEWARE = auto()
    HANDLING = auto()


class JobContext:
    """A job while it runs. `self.attempt`, `self.progress()` and the like are answered here.

    `Attempt` builds on it for a claimed job, and `DirectCall` for `dispatch_sync`.
    """

    # These defaults are on the class, because most jobs never change them.
    job: Any = None
    stage = Stage.LOADING
    result: Any = None
    progress_message = ""
    options: Options = NO_OPTIONS
    ended_as: Outcome | None = None  # set by its final commit
    progress: tuple[float, float] | None = None

    layers: Sequence[Middleware] = ()

    _member_drafts: list[Draft] | None = None

    runtime: Runtime
    connection_name: str
    job_id: str
    payload: Payload
    number: int

    def call(self, job: Queueable, spec: Spec) -> None:
        """If a middleware skips the job, `stage` never reaches `HANDLING`."""
        self.job, self.stage = job, Stage.MIDDLEWARE
        leading = spec.leading_arguments(job)
        self.layers = layers = self._layers_around(job, leading)
        if not layers:
            self._handle(spec, leading)
            return
        call_next: Callable[[], Any] = partial(self._handle, spec, leading)
        for layer in reversed(layers):
            if inspect.iscoroutinefunction(layer):
                problem = "A middleware cannot be async. A plain one wraps async handlers too."
                raise Fail(DefinitionError(problem))
            call_next = partial(layer, job, call_next)
        call_next()
        if self.stage is Stage.MIDDLEWARE:
            self.commit_ending(Skipped(self.options.keep_for))
        elif self.ended_as is not None:
            self.commit()  # This is for what a middleware has written after the job's own commit.
        else:  # A middleware has caught what the job raised.
            self.commit_ending(Done(self.options.keep_for))

    def of_job(self, job: object) -> "JobContext":
        """Only in a bulk group are there other jobs than this one to ask about."""
        return self

    def call_handler(self, spec: Spec, leading: tuple[Any, ...]) -> Any:
        if spec.handles_many:
            return self.call_handle_many(spec, [self.job])[0]
        if not spec.needs.resolved:
            return resolve(self.job.handle(*leading))
        return resolve(self.job.handle(*leading, **self.runtime.services.supply(spec.needs)))

    def call_handle_many(self, spec: Spec, jobs: list[Any]) -> Sequence[Any]:
        """Returns each job's result."""
        results = resolve(spec.cls.handle_many(jobs, **self.runtime.services.supply(spec.needs)))
        has_one_for_each = isinstance(results, list | tuple) and len(results) == len(jobs)
        return results if has_one_for_each else [None] * len(jobs)

    def before_handle(self) -> None:
        """The middleware has let the job through."""

    def conclude(self, spec: Spec) -> Done:
        """`handle` has returned. This comes before the commit, because a member may be refused."""
        done = Done(self.options.keep_for)
        if self._member_drafts:
            if session := self.runtime.session():
                session.flush()
            done.members = tuple(member.build() for member in self._member_drafts)
        if self.result is not None:
            self.keep_result(done, spec)
        return done

    def keep_result(self, done: Done, spec: Spec) -> None:
        """Add what the job has returned to its outcome, if anyone will ask for it."""

    def commit(self) -> None:
        if session := self.runtime.session():
            session.commit()

    def commit_ending(self, outcome: Done | Skipped) -> None:
        """Make the commit that ends the job."""
        self.commit()
        self.ended_as = outcome

    def commit_release(self, release: Release) -> None:
        self.commit()

    def rollback(self) -> None:
        if session := self.runtime.session():
            session.rollback()

    def report_progress(self, done: float, total: float, message: str) -> None:
        if not (math.isfinite(done) and math.isfinite(total)):
            raise ValueError("progress() takes two finite numbers.")
        self.progress = float(done), float(total)
        # An encrypted job's message could quote its arguments.
        self.progress_message = "" if self.payload.encrypted else printable(message, 200)

    def is_stopping(self) -> bool:
        return False

    @property
    def holds_dispatches(self) -> bool:
        return False

    def before_release(self) -> None:
        """The job is calling `release()`."""

    def after_handle_raised(self, error: BaseException) -> None:
        """The job's uncommitted writes have been rolled back."""

    def after_inner_job_raised(self) -> None:
        """A job that this one ran with `dispatch_sync` has left its writes in the session."""

    def note_cancelled(self, ids: Iterable[str]) -> None:
        """The job has cancelled these jobs or batches."""

    def find_batch(self) -> BatchInfo | None:
        if not self.payload.batch:
            return None
        return Admin(self.runtime, self.connection_name).find_batch(self.payload.batch)

    def add_to_batch(self, jobs: Iterable[Dispatchable]) -> None:
        if not (self.payload.parent and self.payload.batch):
            raise QueueError("Only a member of a batch can add to it.")
        if self._member_drafts is None:
            self._member_drafts = []
        inherited = Inherited.of(self.payload)
        self._member_drafts.extend(draft(self.runtime, job, inherited=inherited) for job in jobs)

    def _layers_around(self, job: Queueable, leading: tuple[Any, ...]) -> list[Middleware]:
        return [*self.runtime.registered.middleware, *job.middleware(*leading)]

    def _handle(self, spec: Spec, leading: tuple[Any, ...]) -> Any:
        """The commit is in here, so that a middleware's lock covers it."""
        self.before_handle()
        self.stage = Stage.HANDLING
        try:
            try:
                self.result = self.call_handler(spec, leading)
            except Release as release:
                self.commit_release(release)
                raise
            self.commit_ending(self.conclude(spec))
        except BaseException as error:
            self.rollback()  # Otherwise a middleware could not write past this session's locks.
            if not isinstance(error, Stop):
                stop_if_interrupted()  # Whatever the job has made of that, it is why it ends.
            self.after_handle_raised(error)
            raise
        return self.result


class Forecast(JobContext):
    """Stands in for the attempts of jobs that are only asked for their middleware."""

    def __init__(self, runtime: Runtime, connection_name: str) -> None:
        self.runtime, self.connection_name = runtime, connection_name

    @property
    def holds_dispatches(self) -> bool:
        return True  # No commit follows, so they are dropped.

    def middleware_of(
        self, job: Queueable, spec: Spec, stored: StoredJob, payload: Payload
    ) -> list[Middleware]:
        self.job, self.job_id, self.payload = job, stored.id, payload
        self.number = stored.read_status().attempts + 1
        return self._layers_around(job, spec.leading_arguments(job))
