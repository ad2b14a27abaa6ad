"""One attempt at a claimed job, from its payload to its outcome."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import signals
from ..app.carriers import restore_values
from ..app.connections import Connection
from ..app.restoring import find_spec, pack_result, restore_context, restore_job
from ..app.runtime import Runtime
from ..errors import DeadlinePassed, DispatchError
from ..format.failures import rebuild
from ..format.outcomes import (
    Blocked,
    Cancelled,
    Done,
    EndedByRq,
    Ending,
    Outcome,
    Postponed,
    Skipped,
)
from ..format.payload import Hook
from ..format.plans import BATCH, BatchRecord
from ..format.stored import StoredJob
from ..jobs.current import running_attempt
from ..jobs.interrupts import Fail
from ..jobs.options import NO_OPTIONS, Defaults
from ..jobs.spec import Spec, specs
from ..rules.flows import is_in_halted_batch
from ..rules.unique import is_superseded, release_unique_lock
from .awaiting import resolve
from .context import JobContext, Stage
from .reporting import announce_outcome
from .retries import Facts, decide_retry, error_behind, is_past_deadline

log = logging.getLogger("flask_queueing.jobs")

_PLAIN_RQ_GRACE = 2  # seconds in which RQ's own timeout gets the first chance
_NO_TIMEOUT = 1e9


class Setup(NamedTuple):
    """What all the attempts of one worker have in common."""

    runtime: Runtime
    connection: Connection
    defaults: Defaults = Defaults()


@dataclass(slots=True)
class ClaimCache:
    """Answers from the store that hold for all the jobs of one claim."""

    batches: dict[str, BatchRecord | None] = field(default_factory=dict)
    refusals: dict[str, Blocked | Postponed] = field(default_factory=dict)  # by lock or limit


class Attempt(JobContext):
    """Runs a claimed job once. All of its state is in this object, and none is on its thread."""

    error: BaseException | None = None  # what it ended with, if it went wrong

    def __init__(
        self,
        setup: Setup,
        stored: StoredJob,
        *,
        cache: ClaimCache | None = None,
        on_progress: Callable[[tuple[float, float]], None] | None = None,
        cause: BaseException | None = None,
    ) -> None:
        """For a call of `failed()`, `cause` is the job's exception if this process still has it."""
        self.runtime, connection, self._defaults = setup
        self.connection_name, self.driver = connection.name, connection.driver
        self.stored, self.job_id, self.payload = stored, stored.id, stored.read_payload()
        status = stored.read_status()
        # `rq requeue` queues a failed job again and leaves its status as it was.
        self.status = status.afresh() if status.failed else status
        self.number = self.status.attempts + 1
        self.waited_for = self.status.waited_for  # The middleware that lets it through clears this.
        self.cache = cache or ClaimCache()
        self._spec = specs.get(self.payload.job)
        self._options = self._spec.options if self._spec else NO_OPTIONS
        self._on_progress, self.cause = on_progress, cause

    @property
    def timeout(self) -> float:
        if plain := self.payload.foreign:
            limit = plain.timeout or 0
            return limit + _PLAIN_RQ_GRACE if limit > 0 else _NO_TIMEOUT
        return float(self._options.timeout or self._defaults.timeout)

    def run(self) -> Ending:
        """This never raises, whatever the job, its payload or its hooks do."""
        started, begun = time.time(), time.perf_counter()
        previous, outcome = running_attempt.set(self), None
        try:
            with self.runtime.app.app_context():
                outcome = self._run_in_app_context()
        except BaseException as error:
            if outcome is None:
                outcome = self.end_with(error)
            else:  # The attempt has ended, and may have committed. It must not run again for this.
                log.exception("A teardown function raised after %s.", self.payload.name)
        running_attempt.reset(previous)
        seconds = time.perf_counter() - begun
        return Ending(outcome, started, seconds, self.progress, not self.waited_for)

    def end_with(self, raised: BaseException) -> Outcome:
        """Decide what an error means for the job, and tell the log and the signals."""
        facts = Facts(
            payload=self.payload,
            status=self.status,
            options=self._options,
            has_failed_hook=self._spec is not None and self._spec.has_failed_hook,
            stage=self.stage,
            defaults=self._defaults,
            deploy_grace=self.runtime.settings.deploy_grace,
            now=self.driver.clock(),
            jitter=random.uniform(0.75, 1.25),
        )
        outcome, self.error = decide_retry(raised, facts), error_behind(raised)
        self.announce(outcome)
        return outcome

    def announce(self, outcome: Outcome) -> None:
        announce_outcome(self.runtime.app, self._reference(), self.payload, outcome, self.error)

    def enter_handle(self) -> None:
        if self.payload.unique and self._options.unique_until == "processing":
            self.commit()  # On SQLite, the store could not write past a middleware's own writes.
            self.driver.transact(lambda tx: release_unique_lock(tx, self.job_id, self.payload))
        super().enter_handle()

    def report_progress(self, done: float, total: float) -> None:
        super().report_progress(done, total)
        if self._on_progress and self.progress:
            self._on_progress(self.progress)

    def _run_in_app_context(self) -> Outcome:
        try:
            if not self.payload.context:
                return self._perform()
            with self._carried_context():
                return self._perform()
        except BaseException as error:
            with suppress(Exception):  # A broken connection must not hide the error.
                self.rollback()
            return self.end_with(error)

    def _perform(self) -> Outcome:
        if self.payload.foreign:
            return self._perform_plain_rq_job()
        spec = find_spec(self.payload)
        if self.payload.hook:
            return self._call_failed_hook(spec, self.payload.hook)
        if (outcome := self._reason_not_to_start()) is not None:
            return outcome
        job = restore_job(self.runtime, spec, self.payload)
        if signals.job_started.receivers:
            signals.emit(signals.job_started, self.runtime.app, job=self._reference(), instance=job)
        self.call(job, spec)
        if self.stage is not Stage.HANDLING:
            return Skipped(spec.options.keep_for)
        done = Done(spec.options.keep_for, self._packed_result(spec), self.members)
        if signals.job_succeeded.receivers:
            self.announce(done)
        return done

    def _reason_not_to_start(self) -> Outcome | None:
        payload, status = self.payload, self.status
        if payload.batch and self._is_in_halted_batch():
            self.announce(Cancelled())
            return Cancelled()
        if self.number > 1 and is_past_deadline(payload, status, self.driver.clock()):
            raise Fail(DeadlinePassed("The job's retry_until passed before it could be retried."))
        if payload.debounce and not status.revived:
            return Skipped() if is_superseded(self.driver, self.job_id, payload) else None
        return None

    def _is_in_halted_batch(self) -> bool:
        def read_batch(batch_id: str) -> BatchRecord | None:
            if batch_id not in self.cache.batches:
                self.cache.batches[batch_id] = self.driver.get(BATCH + batch_id, BatchRecord)
            return self.cache.batches[batch_id]

        if self.stored.read_status().failed:
            return False  # After `rq requeue`, the failure that halts the batch is this job's own.
        return is_in_halted_batch(self.payload, read_batch, revived=self.status.revived)

    def _packed_result(self, spec: Spec) -> str:
        if self.result is None or not spec.options.keep_for:
            return ""
        try:
            return pack_result(self.runtime, spec, self.result)
        except DispatchError as error:  # The job has committed, and must not run again.
            log.error("The result of %s was not kept: %s", self.payload.name, error)
            return ""

    def _call_failed_hook(self, spec: Spec, hook: Hook) -> Outcome:
        self.job_id, self.number = hook.job_id, hook.attempt
        self.job = restore_job(self.runtime, spec, self.payload, lenient=True)
        self.stage = Stage.HANDLING
        error = self.cause or rebuild(hook.failure)
        resolve(self.job.failed(*spec.leading_arguments(self.job), error))
        self.commit()
        return Done()

    def _perform_plain_rq_job(self) -> Outcome:
        from . import plain_rq  # Importing RQ is slow, and only the Redis connection needs it.

        return EndedByRq(plain_rq.perform(self.driver, self.stored, self.runtime.packages))

    @contextmanager
    def _carried_context(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                values = restore_context(self.runtime, self.payload)
                restore_values(self.runtime.registered.carriers, values, stack)
            except Exception:
                # This may be the very error that failed the job. Its `failed()` must still run.
                if not self.payload.hook:
                    raise
            yield

    def _reference(self) -> signals.JobRef:
        return signals.JobRef(self.stored.id, self.payload.name, self.stored.queue, self.number)
