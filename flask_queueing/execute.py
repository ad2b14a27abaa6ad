"""One attempt at a claimed job, from payload to outcome. Retries are decided only here."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

from blinker import Signal

from . import context, signals
from .awaiting import resolve
from .compose import find_spec, pack_result, restore_context, restore_job
from .drivers.base import Driver
from .drivers.sql.link import is_outage
from .errors import (
    DeadlinePassed,
    DispatchError,
    JobReleased,
    MissingModel,
    UnknownJob,
    UnreadableJob,
    WorkerLost,
)
from .jobs import current_run, specs
from .ledger import BATCH
from .message import Stored
from .options import Defaults, Options
from .outcome import Fail, Outcome, Release, Wait, describe, rebuild
from .plans import BatchRecord
from .run import Run
from .runtime import Runtime

log = logging.getLogger("flask_queueing.jobs")

_NO_OPTIONS = Options()
_UNKNOWN_PAUSE = 2  # seconds for which a job that is not understood is left to other workers
_FOREIGN_GRACE = 2  # RQ's own timeout gets the first chance
_OUTAGE_PAUSE = 1
_HOOK_TRIES = 3


class Executor:
    """Runs claimed jobs, one at a time."""

    def __init__(self, runtime: Runtime, driver: Driver, defaults: Defaults) -> None:
        self.runtime = runtime
        self.driver = driver
        self.defaults = defaults
        self.memo: dict[str, Any] = {}  # facts read from the store, good for one claim
        self.on_progress: Callable[[tuple[float, float]], None] | None = None
        self.last_error: tuple[str, BaseException] | None = None  # for the hook that comes next


class Execution:
    __slots__ = ("_by", "body", "notes", "number", "options", "spec", "stored", "timeout")

    def __init__(self, executor: Executor, stored: Stored) -> None:
        self._by, self.stored = executor, stored
        self.body = body = stored.read_body()
        notes = stored.read_notes()
        self.notes = notes.afresh() if notes.failed else notes  # as `rq requeue` leaves them
        self.number = self.notes.attempts + 1
        self.spec = specs.get(body.job)
        self.options = self.spec.options if self.spec else _NO_OPTIONS
        self.timeout = self.options.timeout or executor.defaults.timeout
        if body.foreign:
            limit = body.foreign.timeout
            self.timeout = limit + _FOREIGN_GRACE if limit and limit > 0 else 1e9

    def run(self) -> Outcome:
        """Never raises, whatever the job, its payload or its hooks do."""
        by, body, stored = self._by, self.body, self.stored
        started, begun = time.time(), time.perf_counter()
        run = Run(by.runtime, by.driver, stored.id, body, self.number, stored.token, by.memo)
        run.queue, run.waited_for = stored.queue, self.notes.waited_for
        run.on_progress = by.on_progress
        reset, outcome = current_run.set(run), None
        try:
            with by.runtime.app.app_context():
                outcome = self._attempt(run)
        except BaseException as error:
            if outcome is None:
                outcome = self.judge(error)
            else:  # The attempt has ended, and may have committed. It must not run again for this.
                log.exception("A teardown function raised after %s.", body.name)
        current_run.reset(reset)
        outcome.started, outcome.seconds = started, time.perf_counter() - begun
        outcome.progress, outcome.passed = run.progress, not run.waited_for
        return outcome

    def judge(
        self, error: BaseException, *, final: bool = False, delay: float | None = None
    ) -> Outcome:
        """Decide between another try and failing for good."""
        by, body, job_id = self._by, self.body, self.stored.id
        failure = describe(error, secret=body.encrypted)
        quoted = None if body.encrypted else error
        if body.hook:
            logging.getLogger(__package__).error("%s.failed() raised.", body.name, exc_info=quoted)
            return Outcome("skipped", failure=failure)
        if delay is None:
            delay = by.defaults.wait_after(self.number, self.options)
        if final or not self._may_retry(delay):
            log.error("%s %s failed: %s", body.name, job_id, failure, exc_info=quoted)
            self._emit(signals.job_failed, error=error)
            by.last_error = job_id, error
            has_hook = self.spec is not None and self.spec.has_failed_hook
            return Outcome("failed", failure=failure, hook=has_hook)
        if isinstance(error, JobReleased):
            self._emit(signals.job_retrying, error=None, delay=delay)
            return Outcome("retry", delay=delay)
        log.warning("%s %s will be retried: %s", body.name, job_id, failure, exc_info=quoted)
        self._emit(signals.job_retrying, error=error, delay=delay)
        return Outcome("retry", failure=failure, delay=delay)

    def judge_lost_worker(self, worker: str) -> Outcome:
        """The job has waited out the silence already, so it gets no backoff on top."""
        if self.body.hook and self.number < _HOOK_TRIES:
            return Outcome("retry", delay=0)  # Nobody knows whether the hook began.
        error = WorkerLost(f"The worker {worker} went silent while it ran the job.")
        return self.judge(error, delay=0)

    def announce_cancelled(self) -> None:
        self._emit(signals.job_cancelled)

    def _attempt(self, run: Run) -> Outcome:
        try:
            if not self.body.context:
                return self._perform(run)
            with ExitStack() as stack:
                # Restoring it may be just what failed the job, and must not cost it its hook too.
                with suppress(Exception) if self.body.hook else nullcontext():
                    carried = restore_context(run.runtime, self.body)
                    context.restore(run.runtime.carriers, carried, stack)
                return self._perform(run)
        except BaseException as error:
            with suppress(Exception):  # A broken connection must not hide the error.
                run.rollback()
            return self._interpret(error, run)

    def _perform(self, run: Run) -> Outcome:
        body, options = self.body, self.options
        if body.foreign:
            return self._perform_foreign(run)
        spec = find_spec(body)
        if body.hook:
            return self._call_hook(run)
        if body.batch and body.parent and self._batch_is_halted():
            self.announce_cancelled()
            return Outcome("cancelled")
        if self.number > 1 and not self._within_deadline(0):
            raise Fail(DeadlinePassed("The job's retry_until passed before it could be retried."))
        if body.debounce and not self.notes.revived and run.driver.get(body.unique, str) != run.id:
            return Outcome("skipped")
        job = restore_job(run.runtime, spec, body)
        if signals.job_started.receivers:
            self._emit(signals.job_started, instance=job)
        run.call(job)
        if not run.handled:
            return Outcome("skipped", keep_for=options.keep_for)
        outcome = Outcome("done", members=run.members, keep_for=options.keep_for)
        if options.keep_for and run.result is not None:
            try:
                outcome.result = pack_result(run.runtime, spec, run.result)
            except DispatchError as error:  # The job has committed, and must not run again.
                log.error("The result of %s was not kept: %s", body.name, error)
        if signals.job_succeeded.receivers:
            self._emit(signals.job_succeeded)
        return outcome

    def _interpret(self, error: BaseException, run: Run) -> Outcome:
        if isinstance(error, Wait):
            return Outcome("waiting", line=error.line, delay=error.delay)
        if isinstance(error, Release):
            released = JobReleased("The job was released, and has no try left.")
            return self.judge(released, delay=error.delay)
        if isinstance(error, Fail):
            cause = error.error.with_traceback(error.error.__traceback__ or error.__traceback__)
            return self.judge(cause, final=True)
        if not run.handled and is_outage(error):
            failure = describe(error, secret=self.body.encrypted)
            return Outcome("waiting", failure=failure, delay=_OUTAGE_PAUSE)
        if run.job is not None:
            return self.judge(error)
        # The job could not even be built.
        if isinstance(error, MissingModel) and self.options.delete_when_missing_models:
            return Outcome("skipped")
        if isinstance(error, UnknownJob):
            now, grace = run.driver.clock(), run.runtime.settings.deploy_grace
            if now - (self.notes.unknown_since or now) < grace:
                return Outcome("waiting", failure=describe(error), delay=min(_UNKNOWN_PAUSE, grace))
        return self.judge(error, final=isinstance(error, MissingModel | UnreadableJob))

    def _may_retry(self, delay: float) -> bool:
        if self.body.foreign:
            return self.number <= self.body.foreign.retries_left
        if self.body.retry_for is not None and self.options.tries is None:
            return self._within_deadline(delay)
        tries = self.options.tries or self._by.defaults.tries
        return self.number < tries and self._within_deadline(delay)

    def _within_deadline(self, delay: float) -> bool:
        body, notes = self.body, self.notes
        if body.retry_for is None:
            return True
        now = self._by.driver.clock()
        if body.retry_until is not None and not notes.revived:
            return now + delay <= body.retry_until
        return now + delay <= (notes.first_started or now) + body.retry_for

    def _batch_is_halted(self) -> bool:
        if self.stored.read_notes().failed:
            return False  # Its own failure is what halted the batch.
        memo, batch_id = self._by.memo, self.body.batch
        while batch_id:
            if batch_id not in memo:
                memo[batch_id] = self._by.driver.get(BATCH + batch_id, BatchRecord)
            if (batch := memo[batch_id]) is None:
                break
            # A member that someone has retried runs even while others are still failed.
            if batch.stopped if self.notes.revived else batch.halted:
                return True
            batch_id = batch.batch if batch.parent else ""
        return False

    def _call_hook(self, run: Run) -> Outcome:
        hook = self.body.hook
        assert hook and self.spec
        run.id, run.number = hook.job_id, hook.attempt
        run.job = job = restore_job(run.runtime, self.spec, self.body, lenient=True)
        (failed_id, error), self._by.last_error = self._by.last_error or ("", None), None
        if failed_id != hook.job_id:  # It failed in another process.
            error = rebuild(hook.failure)
        run.handled = True
        resolve(job.failed(*job._subject, error))
        run.commit()
        return Outcome("done")

    def _perform_foreign(self, run: Run) -> Outcome:
        from .drivers.rq import RqDriver, foreign

        if not isinstance(run.driver, RqDriver):
            raise UnreadableJob("The payload is damaged: only Redis holds plain RQ jobs.")
        failure = foreign.perform(run.driver.link, self.stored, run.runtime.packages)
        return Outcome("detached", failure=failure)

    def _emit(self, signal: Signal, **details: Any) -> None:
        job = signals.JobRef(self.stored.id, self.body.name, self.stored.queue, self.number)
        signals.emit(signal, self._by.runtime.app, job=job, **details)
