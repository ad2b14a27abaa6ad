"""One call of a job's `handle`: with its middleware, its services and its commit."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from .awaiting import resolve
from .drivers.base import Driver
from .errors import DefinitionError, QueueError
from .flows import Runnable, draft
from .jobs import Queueable, current_run
from .ledger import Ledger
from .message import Body
from .outcome import Fail, Release
from .plans import Step
from .runtime import Runtime

if TYPE_CHECKING:
    from .flows import AnyDraft
    from .info import BatchInfo


class Run:
    # Defaults on the class, since most runs never touch these.
    job: Queueable | None = None
    handled = False  # stays False if a middleware skips the job
    result: Any = None
    progress: tuple[float, float] | None = None
    on_progress: Callable[[tuple[float, float]], None] | None = None
    waited_for = ""  # cleared by the middleware that lets it through
    queue = ""
    members: tuple[Step, ...] = ()  # to add to its batch
    _drafts: "list[AnyDraft] | None" = None

    def __init__(
        self,
        runtime: Runtime,
        driver: Driver,
        job_id: str,
        body: Body,
        number: int = 1,
        token: str = "",
        memo: dict[str, Any] | None = None,
        commits: bool = True,
    ) -> None:
        self.runtime = runtime
        self.driver = driver
        self.id = job_id
        self.body = body
        self.number = number
        self.token = token  # empty under `dispatch_sync`, where nothing can wait
        self.memo = {} if memo is None else memo  # shared by the jobs of one claim
        self._commits = commits

    def call(self, job: Queueable) -> None:
        self.job = job
        layers = job.middleware(*job._subject)
        if not layers and not self.runtime.middleware:
            self._handle()
            return
        call: Callable[[], Any] = self._handle
        for layer in reversed([*self.runtime.middleware, *layers]):
            if inspect.iscoroutinefunction(layer):
                problem = "A middleware cannot be async. A plain one wraps async handlers too."
                raise Fail(DefinitionError(problem))
            call = partial(layer, job, call)
        call()
        self.commit()

    def call_directly(self, job: Queueable) -> Any:
        reset = current_run.set(self)
        try:
            self.call(job)
        except Release:
            raise QueueError(
                f"{job._spec.label} called release(), and it is on no queue."
            ) from None
        except BaseException as error:
            if self._commits:
                self.rollback()
            if isinstance(error, Fail):
                raise error.error from None
            raise
        finally:
            current_run.reset(reset)
        return self.result

    def commit(self) -> None:
        if self._commits and (session := self.runtime.session()):
            session.commit()

    def rollback(self) -> None:
        if session := self.runtime.session():
            session.rollback()

    def report_progress(self, done: float, total: float) -> None:
        if not (math.isfinite(done) and math.isfinite(total)):
            raise ValueError("progress() takes two finite numbers.")
        self.progress = float(done), float(total)
        if self.on_progress:
            self.on_progress(self.progress)

    def find_batch(self) -> "BatchInfo | None":
        admin = self.runtime.admin(self.driver)
        return admin.find_batch(self.body.batch) if self.body.batch else None

    def add_to_batch(self, jobs: Iterable[Runnable]) -> None:
        if not (self.body.parent and self.body.batch):
            raise QueueError("Only a member of a batch can add to it.")
        self._drafts = self._drafts or []
        self._drafts += (draft(self.runtime, job) for job in jobs)

    def _handle(self) -> Any:
        """The commit is in here, so that a middleware's lock covers it."""
        job = self.job
        assert job is not None
        needs = job._spec.needs
        if self.body.unique and self.token and job._spec.options.unique_until == "processing":
            self.commit()  # On SQLite, the store could not write past a middleware's lock.
            self.driver.transact(lambda tx: Ledger(tx).unlock(self.id, self.body))
        self.handled = True
        try:
            if needs.resolved:
                result = job.handle(*job._subject, **self.runtime.services.supply(needs))
            else:
                result = job.handle(*job._subject)
            self.result = result if result is None else resolve(result)
            if self._drafts:  # Before the commit, since a member may be refused.
                if session := self.runtime.session():
                    session.flush()
                self.members = tuple(member.build() for member in self._drafts)
        except Release:
            self.commit()
            raise
        except BaseException:
            if self._commits:
                self.rollback()
            raise
        self.commit()
        return self.result
