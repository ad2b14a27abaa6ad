"""`queue.fake()`. Only the store is replaced: the codec, locks and transaction rules are real."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from flask import has_app_context

from . import transaction
from .compose import restore_job
from .drivers.memory import MemoryDriver
from .errors import QueueError
from .events import Event
from .info import JobInfo
from .inline import InlineWorker
from .jobs import Queueable, specs
from .message import Message
from .runtime import Runtime

Where = Callable[[Any], object]


@dataclass(frozen=True)
class _Sighting:
    item: Any  # a job, an event, or a queued listener
    queue: str | None = None

    @property
    def subject(self) -> Any:
        """What a predicate receives: for a listener, its event."""
        return next(iter(getattr(self.item, "_subject", ())), self.item)

    def __str__(self) -> str:
        name = "" if self.subject is self.item else f"{type(self.item).__name__} for "
        return f"{name}{self.subject!r}" + (f" on {self.queue}" if self.queue else "")


class Fake:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seen: list[Message | Event] = []
        self._worker = InlineWorker(runtime, MemoryDriver(on_push=self._saw))

    def dispatched(
        self, kind: Any, where: Where | None = None, *, queue: str | None = None
    ) -> list[Any]:
        """The jobs or events of a class, as a worker would get them. For a listener, its events."""
        cls = getattr(kind, "job_class", kind)
        if not (isinstance(cls, type) and issubclass(cls, Queueable | Event)):
            raise TypeError(
                f"A fake never sees {kind!r}. Pass the class of a job, an event or a queued "
                "listener, or a @job function."
            )
        with self._context():
            return [
                seen.subject
                for seen in self._sightings(cls)
                if queue in (None, seen.queue) and (where is None or where(seen.subject))
            ]

    def assert_dispatched(
        self,
        kind: Any,
        where: Where | None = None,
        *,
        times: int | None = None,
        queue: str | None = None,
    ) -> None:
        """At least once or, with `times`, exactly so often."""
        __tracebackhide__ = True
        found = len(self.dispatched(kind, where, queue=queue))
        if found != times if times is not None else not found:
            conditions = (" that fits the predicate" if where else "") + (
                f" on {queue}" if queue else ""
            )
            wanted = "at least 1" if times is None else times
            raise self._mismatch(
                f"Expected {wanted} of {kind.__name__}{conditions}, found {found}."
            )

    def assert_not_dispatched(
        self, kind: Any, where: Where | None = None, *, queue: str | None = None
    ) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(kind, where, times=0, queue=queue)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        if self._seen:
            raise self._mismatch("Expected no job and no event.")

    def drain(self) -> int:
        """Run every queued, delayed and retried job now. Returns the number of attempts."""
        session = self._runtime.session() if has_app_context() else None
        if session and transaction.has_uncommitted(session):
            raise QueueError("The session has uncommitted writes. Commit before drain().")
        if session:
            session.commit()  # Ends its snapshot, and lets go of jobs with `after_commit=True`.
        attempts = self._worker.drain()
        if session:
            session.expire_all()  # The test's own models now show what the jobs did.
        return attempts

    @property
    def failed(self) -> list[JobInfo]:
        """The jobs that have failed for good, latest first."""
        return list(self._runtime.admin(self._worker.driver).each("failed"))

    def _saw(self, item: Message | Event) -> None:
        if not (isinstance(item, Message) and item.body.hook):
            self._seen.append(item)

    def _sightings(self, cls: type = object) -> Iterator[_Sighting]:
        for item in self._seen:
            if not isinstance(item, Message):
                if isinstance(item, cls):
                    yield _Sighting(item)
            elif issubclass((spec := specs[item.body.job]).cls, cls):
                yield _Sighting(
                    restore_job(self._runtime, spec, item.body, lenient=True), item.queue
                )

    def _mismatch(self, problem: str) -> AssertionError:
        with self._context():
            lines = [f"\n  {seen}" for seen in self._sightings()]
            session = self._runtime.session()
            uncommitted = session is not None and transaction.has_uncommitted(session)
        hint = (
            "\nThe session has uncommitted writes, and dispatches wait for the commit."
            * uncommitted
        )
        return AssertionError(f"{problem} Dispatched:{''.join(lines) or ' nothing.'}{hint}")

    def _context(self) -> Any:
        return nullcontext() if has_app_context() else self._runtime.app.app_context()


@contextmanager
def faking(runtime: Runtime) -> Iterator[Fake]:
    previous, runtime.fake = runtime.fake, Fake(runtime)
    try:
        yield runtime.fake
    finally:
        runtime.fake = previous
