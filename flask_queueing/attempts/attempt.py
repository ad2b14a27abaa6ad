"""One attempt at a claimed job, from its payload to its outcome."""

import logging
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from msgspec import Raw

from .. import signals
from ..app.restoring import find_spec, pack_value, restore_job, result_types
from ..drivers.sql.sharing import AppConnections
from ..errors import DispatchError, StoreUnavailable
from ..format.failures import describe, rebuild
from ..format.notices import InCircuit, Notice, Progress
from ..format.outcomes import (
    Committable,
    Done,
    EndedByRq,
    Ending,
    LogSummary,
    Outcome,
)
from ..format.payload import FORMAT, Hook
from ..format.stored import StoredJob
from ..jobs.base import Queueable
from ..jobs.current import running_attempt
from ..jobs.interrupts import Release, Snooze, Stop, TimeIsUp
from ..jobs.options import NO_OPTIONS
from ..jobs.spec import Spec, specs
from ..rules.gathering import GATHER
from ..rules.rate_limits import hold_starts
from ..rules.stored_events import store_event
from ..rules.unique import release_unique_lock
from ..support.units import seconds_from_now
from .admission import stop_if_called_off, stop_if_too_late
from .awaiting import resolve
from .carrying import carried_context
from .claim_cache import ClaimCache
from .committing import LoggedCommits
from .context import JobContext, Stage
from .interrupting import Interrupter
from .pooling import give_back_connections
from .reporting import announce_outcome
from .retries import Facts, decide_retry, error_behind
from .rewinding import rewind_after_undos
from .setup import Setup

log = logging.getLogger("flask_queueing.jobs")

_PLAIN_RQ_GRACE = 2  # seconds in which RQ's own timeout gets the first chance
_NO_TIMEOUT = 1e9


class StepPass(Protocol):
    """One pass through a job's durable steps. The package `steps` provides it."""

    def before_release(self) -> None: ...

    def after_handle_raised(self, error: BaseException) -> None: ...


class Attempt(JobContext):
    """Runs a claimed job once. All of its state is in this object, and none is on its thread."""

    error: BaseException | None = None  # what it ended with, if it went wrong

    steps: StepPass | None = None  # set by the first durable step that it reaches
    interrupter: Interrupter | None = None  # set by a worker that may cut it short
    was_held_up = False  # Another job has blocked the event loop while this one was on it.
    has_blocked_others = False
    is_in_a_group = False
    is_expected_to_be_quick = False  # set by a worker whose process runs one job at a time
    requests_after_loading: int | None = None  # see `has_asked_for_a_connection`
    has_met_a_limit = False  # Its middleware has a lock, a rate limit or a circuit breaker.
    _has_receipt = False
    _has_timed_out = False
    _circuits: tuple[InCircuit, ...] = ()
    _commits: LoggedCommits | None = None

    def __init__(
        self,
        setup: Setup,
        stored: StoredJob,
        *,
        cache: ClaimCache | None = None,
        on_notice: Callable[[Notice], None] | None = None,
        cause: BaseException | None = None,
    ) -> None:
        """For a call of `failed()`, `cause` is the job's exception if this process still has it."""
        self.setup, self.runtime = setup, setup.runtime
        self.connection_name, self.driver = setup.connection.name, setup.connection.driver
        payload, status = stored.read_payload(), stored.read_status()
        if status.failed:  # `rq requeue` queues a failed job again and leaves its status as it was.
            status = status.afresh()
        self.stored, self.job_id, self.payload, self.status = stored, stored.id, payload, status
        self.number = status.attempts + 1
        self.waited_for = status.waited_for  # The middleware that lets it through clears this.
        self.cache = cache or ClaimCache()
        self._spec = spec = specs.get(payload.job)
        options = spec.options if spec else NO_OPTIONS
        if payload.extras:
            options = options.overridden_by(payload.extras.options)
        self.options = options
        self.timeout = float(options.timeout or setup.defaults.timeout)
        if payload.foreign:
            limit = payload.foreign.timeout or 0
            self.timeout = limit + _PLAIN_RQ_GRACE if limit > 0 else _NO_TIMEOUT
        self._on_notice, self.cause = on_notice, cause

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
        return self.ending(outcome, started, time.perf_counter() - begun)

    def ending(self, outcome: Outcome, started: float, seconds: float) -> Ending:
        ending = Ending(outcome, started, seconds, self.progress, not self.waited_for)
        ending.progress_message = self.progress_message
        if self._commits:
            ending.log = self.log_summary(outcome)
        if self.cache.locks:
            ending.locks = self.cache.take_locks_of(self.stored)
        if self._has_timed_out:  # The interruption has passed its circuit breakers unnoticed.
            ending.circuits = self._circuits
        return ending

    @property
    def commits(self) -> LoggedCommits:
        if self._commits is None:
            self._commits = LoggedCommits(
                self.runtime, self.setup.connection, self.stored, self.status
            )
        return self._commits

    def log_summary(self, outcome: Outcome) -> LogSummary | None:
        if self._commits is None:
            return None
        return self._commits.log.summary(self.stored.token, outcome, self.status)

    @property
    def holds_dispatches(self) -> bool:
        """In a job with steps, a dispatch goes with a checkpoint, or each pass would repeat it."""
        return self.steps is not None or bool(self._commits and self._commits.log.steps.size)

    def begin_steps(self) -> None:
        """The job has reached its first durable step."""

    def start_tries_afresh(self) -> None:
        self.status = self.status.after_checkpoint()
        self.number = self.payload.hook.attempt if self.payload.hook else 1

    def before_release(self) -> None:
        if self.steps:
            self.steps.before_release()

    def after_handle_raised(self, error: BaseException) -> None:
        if self.steps:
            self.steps.after_handle_raised(error)

    @property
    def has_asked_for_a_connection(self) -> bool:
        """Whether the queue has needed one since the job's models were loaded, say to dispatch."""
        return self.requests_after_loading not in (None, AppConnections.requests)

    @property
    def knows_its_class(self) -> bool:
        return self._spec is not None

    def decide(self, raised: BaseException) -> Outcome:
        """What becomes of the job, now that this attempt has ended with `raised`."""
        facts = Facts(
            payload=self.payload,
            status=self.status,
            options=self.options,
            has_failed_hook=self._spec is not None and self._spec.has_failed_hook,
            stage=self.stage,
            defaults=self.setup.defaults,
            deploy_grace=self.runtime.settings.deploy_grace,
            runs_in_caller=not self.setup.connection.is_durable,
            shares_process=self.setup.shares_process,
            now=self.driver.clock(),
            jitter=random.uniform(0.75, 1.25),
            own_backoff=self._ask_for_backoff(raised),
            was_held_up=self.was_held_up,
        )
        self.error = error_behind(raised)
        return decide_retry(raised, facts)

    def announce(self, outcome: Outcome) -> None:
        announce_outcome(self.runtime.app, self._reference(), self.payload, outcome, self.error)

    def announce_start(self, job: Queueable) -> None:
        signals.emit(signals.job_started, self.runtime.app, job=self._reference(), instance=job)

    def before_handle(self) -> None:
        if (interrupter := self.interrupter) and not interrupter.is_over:
            if interrupter.cause:
                raise interrupter.cause
            interrupter.is_exposed = True
        if self.payload.unique and self.options.unique_until == "processing":
            self.prepare_to_ask_the_store()
            self.driver.transact(lambda tx: release_unique_lock(tx, self.job_id, self.payload))
        if self.steps:  # A middleware is calling `handle` again, which begins a new pass.
            self.steps, self.commits.unsaved = None, []

    def keep_result(self, done: Done, spec: Spec) -> None:
        if not (done.keep_for or self.payload.parent.startswith(GATHER)):
            return
        extras = self.payload.extras
        sealed = self.payload.encrypted or bool(extras and extras.seals_result)
        try:
            types = result_types(spec)
            done.result = pack_value(self.runtime, types, spec.label, self.result, sealed=sealed)
        except DispatchError as error:  # The job has done its work, and must not run again.
            log.error("The result of %s was not kept: %s", self.payload.name, error)
            done.failure = describe(error, secret=self.payload.encrypted)

    def commit_ending(self, outcome: Committable) -> None:
        if interrupter := self.interrupter:
            interrupter.is_exposed = False
            if interrupter.cause and not interrupter.is_over:
                raise interrupter.cause
        if self._commits or self.runtime.session():
            self._has_receipt = self.commits.commit_ending(outcome)
        self.ended_as = outcome
        if interrupter:
            interrupter.close()  # Its ending stands, even if its time runs out now.

    def commit_release(self, release: Release) -> None:
        outcome = self.decide(release)
        if isinstance(outcome, Committable):
            self.commit_ending(outcome)
        else:  # A call of `failed()` is never repeated.
            self.commit()
        if isinstance(release, Snooze) and (key := release.hold):
            self.cache.void_passes()
            with suppress(StoreUnavailable):  # No job can be claimed meanwhile either.
                self.driver.transact(lambda tx: hold_starts(tx, key, release.delay))

    def prepare_to_ask_the_store(self) -> None:
        """On SQLite, the store could not write past a lock that the job's own session holds."""
        self.commit()

    def is_stopping(self) -> bool:
        return self.setup.is_stopping()

    def report_progress(self, done: float, total: float, message: str) -> None:
        super().report_progress(done, total, message)
        self.tell_worker(Progress(float(done), float(total), self.progress_message))

    def tell_worker(self, notice: Notice) -> None:
        if isinstance(notice, InCircuit):
            self._circuits += (notice,)
        if self._on_notice:
            self._on_notice(notice)

    def note_cancelled(self, ids: Iterable[str]) -> None:
        self.cache.cancelled.update(ids)
        self.cache.batches.clear()
        self.cache.gatherings.clear()

    def _ask_for_backoff(self, raised: BaseException) -> float | None:
        """What a method `backoff` says. If it cannot say, the default applies."""
        method, spec = self.options.backoff, self._spec
        if not (callable(method) and spec and self.job and isinstance(raised, Exception)):
            return None
        try:
            wait = method(self.job, *spec.leading_arguments(self.job), raised)
            return None if wait is None else seconds_from_now(wait)
        except Exception as error:
            quoted = None if self.payload.encrypted else error
            log.error("%s.backoff() raised.", self.payload.name, exc_info=quoted)
            return None

    def _run_in_app_context(self) -> Outcome:
        interrupter = self.interrupter
        try:
            if self.status.has_log:  # This comes first, because any failure has to find the undos.
                self.commits.log.load()
                self.commits.stop_if_settled()
            try:
                if interrupter:
                    interrupter.open()
                if not self.payload.context:
                    return self._perform()
                with carried_context(self.runtime, self.payload):
                    return self._perform()
            finally:
                if interrupter and not interrupter.is_over:
                    interrupter.close()
        except BaseException as error:
            with suppress(Exception):  # A broken connection must not hide the error.
                self.rollback()
            return self.end_with(error)

    def end_with(self, raised: BaseException) -> Outcome:
        if self._has_receipt and self.ended_as is not None:
            # Its writes are committed, so nothing that is raised afterwards can change its ending.
            outcome = self.ended_as
            if not isinstance(raised, Release):
                quoted = None if self.payload.encrypted else raised
                log.error("%s raised after its commit.", self.payload.name, exc_info=quoted)
        else:
            outcome = self.decide(self._reason_to_end(raised))
        self.announce(outcome)
        return outcome

    def _reason_to_end(self, raised: BaseException) -> BaseException:
        """An interrupted job may raise anything on its way out, and that is not the reason."""
        cause = self.interrupter.cause if self.interrupter else None
        if cause is None or self.ended_as is not None or isinstance(raised, Stop):
            return raised
        if isinstance(cause, TimeIsUp):
            self._has_timed_out = True
            return cause.error
        return cause

    def _perform(self) -> Outcome:
        payload = self.payload
        if payload.foreign:
            return self._perform_plain_rq_job()
        if payload.extras and payload.extras.event_key:
            return self._store_event(payload.extras.event_key)
        spec = self._spec if self._spec and payload.format == FORMAT else find_spec(payload)
        if payload.hook:
            self._call_failed_hook(spec, payload.hook)
        else:
            # Most jobs are on their first attempt, and have nothing that could stop them.
            has_ties = payload.parent or payload.extras or payload.debounce or self.cache.cancelled
            if has_ties or payload.retry_for is not None or self.stored.raw_status:
                self.stop_unless_it_should_run()
            job = self._load_job(spec)
            if signals.job_started.receivers:
                self.announce_start(job)
            self.call(job, spec)
        assert self.ended_as is not None
        if signals.job_succeeded.receivers or not isinstance(self.ended_as, Done):
            self.announce(self.ended_as)
        return self.ended_as

    def stop_unless_it_should_run(self) -> None:
        payload, status, cache = self.payload, self.status, self.cache
        if payload.parent or cache.cancelled:
            stop_if_called_off(self.driver, cache, self.stored, payload, status)
        if status.revived and status.has_log:
            rewind_after_undos(self.commits, self.driver, self.stored.id, status)
        stop_if_too_late(self.driver, self.job_id, payload, status, self.options)

    def _store_event(self, event_key: str) -> Outcome:
        """A worker of 0.1.0 has forwarded an event from the outbox, and taken it for a job."""
        self.driver.transact(lambda tx: store_event(tx, event_key, Raw(self.stored.payload)))
        return Done()

    def _load_job(self, spec: Spec, *, lenient: bool = False) -> Queueable:
        if not self.payload.typed:
            return restore_job(self.runtime, spec, self.payload)
        # A carried value may have begun the transaction, say with SET LOCAL. Then it has to stay.
        had_begun = (session := self.runtime.session()) and session.in_transaction()
        job = restore_job(self.runtime, spec, self.payload, lenient=lenient)
        if not had_begun and (session := self.runtime.session()):
            give_back_connections(session, is_quick=self.is_expected_to_be_quick)
        self.requests_after_loading = AppConnections.requests
        return job

    def _call_failed_hook(self, spec: Spec, hook: Hook) -> None:
        self.job_id, self.number = hook.job_id, hook.attempt
        self.job = self._load_job(spec, lenient=True)
        self.stage = Stage.HANDLING
        error = self.cause or rebuild(hook.failure)
        resolve(self.job.failed(*spec.leading_arguments(self.job), error))
        self.commit_ending(Done())

    def _perform_plain_rq_job(self) -> Outcome:
        from . import plain_rq  # Importing RQ is slow, and only the Redis connection needs it.

        return EndedByRq(plain_rq.perform(self.driver, self.stored, self.runtime.packages))

    def _reference(self) -> signals.JobRef:
        return signals.JobRef(self.stored.id, self.payload.name, self.stored.queue, self.number)
