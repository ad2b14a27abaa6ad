"""`queue.fake()`. Only the store is replaced: packing, locks and transaction rules are real."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from flask import has_app_context

from .admin.admin import Admin
from .app import transaction
from .app.connections import Connection
from .app.restoring import restore_job
from .app.runtime import Runtime
from .attempts.inline import InlineWorker
from .dispatch.holding import send_held
from .drivers.memory import MemoryDriver
from .errors import QueueError
from .format.stored import NewJob
from .jobs.base import Queueable
from .jobs.events import Event
from .jobs.info import JobInfo
from .jobs.options import QueueName, queue_name
from .jobs.spec import specs

Where = Callable[[Any], object]


@dataclass(frozen=True)
class _Sighting:
    """A job, an event or a queued listener that the fake has seen."""

    item: Any
    subject: Any  # A predicate receives this: the item itself or, for a listener, its event.
    queue: str | None = None

    def __str__(self) -> str:
        name = "" if self.subject is self.item else f"{type(self.item).__name__} for "
        return f"{name}{self.subject!r}" + (f" on {self.queue}" if self.queue else "")


class Fake:
    """An in-memory store that records what is dispatched, and can run it on request."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seen: list[NewJob | Event] = []
        self._driver = MemoryDriver(on_push=self._saw)
        self._connection = Connection(runtime.settings.connection, self._driver, is_durable=False)
        self._worker = InlineWorker(runtime, self._connection)

    @contextmanager
    def installed(self) -> Iterator["Fake"]:
        """Inside this block, the fake takes the place of all the app's stores."""
        runtime = self._runtime
        previous, runtime.event_watchers = runtime.event_watchers, [self._saw]
        try:
            with runtime.connections.replaced_by(self._driver):
                yield self
        finally:
            runtime.event_watchers = previous

    def dispatched(
        self, kind: Any, where: Where | None = None, *, queue: QueueName | None = None
    ) -> list[Any]:
        """The jobs or events of a class, as a worker would get them. For a listener, its events."""
        cls = getattr(kind, "job_class", kind)
        if not (isinstance(cls, type) and issubclass(cls, Queueable | Event)):
            raise TypeError(
                f"A fake never sees {kind!r}. Pass the class of a job, an event or a queued "
                "listener, or a @job function."
            )
        name = None if queue is None else queue_name(queue)
        send_held()
        with self._context():
            return [
                seen.subject
                for seen in self._sightings(cls)
                if name in (None, seen.queue) and (where is None or where(seen.subject))
            ]

    def assert_dispatched(
        self,
        kind: Any,
        where: Where | None = None,
        *,
        times: int | None = None,
        queue: QueueName | None = None,
    ) -> None:
        """At least once or, with `times`, exactly so often."""
        __tracebackhide__ = True
        found = len(self.dispatched(kind, where, queue=queue))
        as_expected = found > 0 if times is None else found == times
        if as_expected:
            return
        wanted = f"{'at least 1' if times is None else times} of {kind.__name__}"
        if where:
            wanted += " that fits the predicate"
        if queue:
            wanted += f" on {queue}"
        raise self._mismatch(f"Expected {wanted}, found {found}.")

    def assert_not_dispatched(
        self, kind: Any, where: Where | None = None, *, queue: QueueName | None = None
    ) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(kind, where, times=0, queue=queue)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        send_held()
        if self._seen:
            raise self._mismatch("Expected no job and no event.")

    def drain(self, *, crash_at_checkpoints: bool = False) -> int:
        """Run every queued, delayed and retried job now. Returns the number of attempts.

        A job stops at a `step.wait_for` whose event has not come. With `crash_at_checkpoints`,
        each job is started over after each of its checkpoints, as it would be after a crash.
        """
        session = self._runtime.session() if has_app_context() else None
        if session and transaction.has_uncommitted(session):
            raise QueueError("The session has uncommitted writes. Commit before drain().")
        if session:
            session.commit()  # Ends its snapshot, and lets go of jobs with `after_commit=True`.
        send_held()
        attempts = self._worker.drain(crash_at_checkpoints=crash_at_checkpoints)
        if session:
            session.expire_all()  # The test's own models now show what the jobs did.
        return attempts

    def time_out_waits(self, *, crash_at_checkpoints: bool = False) -> int:
        """Let each `step.wait_for` that a job has stopped at time out, and then `drain()`."""
        for job in Admin(self._runtime, self._connection).each("delayed"):
            job.end_wait()
        return self.drain(crash_at_checkpoints=crash_at_checkpoints)

    @property
    def failed(self) -> list[JobInfo]:
        """The jobs that have failed for good, latest first."""
        return list(Admin(self._runtime, self._connection).each("failed"))

    def _saw(self, item: NewJob | Event) -> None:
        if not (isinstance(item, NewJob) and item.read_payload().hook):
            self._seen.append(item)

    def _sightings(self, cls: type = object) -> Iterator[_Sighting]:
        for item in self._seen:
            if not isinstance(item, NewJob):
                if isinstance(item, cls):
                    yield _Sighting(item, item)
                continue
            payload = item.read_payload()
            if issubclass((spec := specs[payload.job]).cls, cls):
                job = restore_job(self._runtime, spec, payload, lenient=True)
                leading = spec.leading_arguments(job)
                yield _Sighting(job, leading[0] if leading else job, item.queue)

    def _mismatch(self, problem: str) -> AssertionError:
        with self._context():
            lines = [f"\n  {seen}" for seen in self._sightings()]
            session = self._runtime.session()
            uncommitted = session is not None and transaction.has_uncommitted(session)
        message = f"{problem} Dispatched:{''.join(lines) or ' nothing.'}"
        if uncommitted:
            message += "\nThe session has uncommitted writes, and dispatches wait for the commit."
        return AssertionError(message)

    def _context(self) -> Any:
        return nullcontext() if has_app_context() else self._runtime.app.app_context()
