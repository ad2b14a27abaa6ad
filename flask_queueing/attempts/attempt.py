"""One attempt at a claimed job, from its payload to its outcome."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec import Raw

from .. import signals
from ..app.carriers import restore_values
from ..app.connections import Connection
from ..app.drafts import seconds_from_now
from ..app.restoring import find_spec, pack_value, restore_context, restore_job, result_types
from ..app.runtime import Runtime
from ..errors import DeadlinePassed, DispatchError, JobExpired, StoreUnavailable
from ..format.failures import describe, rebuild
from ..format.notices import InCircuit, Notice, Progress
from ..format.outcomes import (
    Blocked,
    Cancelled,
    Committable,
    Done,
    EndedByRq,
    Ending,
    LogSummary,
    Outcome,
    Postponed,
    Skipped,
)
from ..format.payload import Hook
from ..format.plans import BATCH, BatchRecord
from ..format.stored import StoredJob
from ..jobs.base import Queueable
from ..jobs.current import running_attempt
from ..jobs.interrupts import Fail, Release, Snooze, Stop, TimeIsUp
from ..jobs.options import Defaults
from ..jobs.spec import Spec, specs
from ..rules.flows import is_in_halted_batch
from ..rules.gathering import GATHER, Gathering, gathering_of
from ..rules.rate_limits import hold_starts
from ..rules.stored_events import store_event
from ..rules.unique import is_superseded, may_wait_longer, release_unique_lock
from .awaiting import resolve
from .committing import LoggedCommits
from .context import JobContext, Stage
from .interrupting import Interrupter
from .pooling import give_back_connections
from .reporting import announce_outcome
from .retries import Facts, decide_retry, error_behind, has_expired, is_past_deadline
from .rewinding import rewind_after_undos

log = logging.getLogger("flask_queueing.jobs")

_PLAIN_RQ_GRACE = 2  # seconds in which RQ's own timeout gets the first chance
_NO_TIMEOUT = 1e9


class Setup(NamedTuple):
    """What all the attempts of one worker have in common."""

    runtime: Runtime
    connection: Connection
    defaults: Defaults = Defaults()
    shares_process: bool = False  # Several attempts run in one process at the same time.
    is_stopping: Callable[[], bool] = lambda: False  # The worker has been told to stop.


@dataclass(slots=True)
class ClaimCache:
    """Answers from the store that hold for all the jobs of one claim."""

    batches: dict[str, BatchRecord | None] = field(default_factory=dict)
    refusals: dict[str, Blocked | Postponed] = field(default_factory=dict)  # by lock or limit
    cancelled: set[str] = field(default_factory=set)  # the ids that its own jobs have cancelled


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
        self.stored, self.job_id, self.payload = stored, stored.id, stored.read_payload()
        status = stored.read_status()
        # `rq requeue` queues a failed job again and leaves its status as it was.
        self.status = status.afresh() if status.failed else status
        self.number = self.status.attempts + 1
        self.waited_for = self.status.waited_for  # The middleware that lets it through clears this.
        self.cache = cache or ClaimCache()
        self._spec = specs.get(self.payload.job)
        if self._spec:
            self.options = self._spec.options
        if extras := self.payload.extras:
            self.options = self.options.overridden_by(extras.options)
        self._on_notice, self.cause = on_notice, cause

    @property
    def timeout(self) -> float:
        if plain := self.payload.foreign:
            limit = plain.timeout or 0
            return limit + _PLAIN_RQ_GRACE if limit > 0 else _NO_TIMEOUT
        return float(self.options.timeout or self.setup.defaults.timeout)

    def run(self) -> Ending:
        """This never raises, whatever the job, its payload or its hooks do."""
        started, begun = time.time(), time.perf_counter()
        previous, outcome = running_attempt.set(self), None
        try:
            with self.runtime.app.app_context():
                outcome = self._run_in_app_context()
        except BaseException as error:
            if outcome is None:
                outcome = self._end_with(error)
            else:  # The attempt has ended, and may have committed. It must not run again for this.
                log.exception("A teardown function raised after %s.", self.payload.name)
        running_attempt.reset(previous)
        seconds = time.perf_counter() - begun
        ending = Ending(outcome, started, seconds, self.progress, not self.waited_for)
        ending.log, ending.progress_message = self.log_summary(outcome), self.progress_message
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

    def enter_handle(self) -> None:
        if (interrupter := self.interrupter) and not interrupter.is_over:
            if interrupter.cause:
                raise interrupter.cause
            interrupter.is_exposed = True
        if self.payload.unique and self.options.unique_until == "processing":
            self.commit()  # On SQLite, the store could not write past a middleware's own writes.
            self.driver.transact(lambda tx: release_unique_lock(tx, self.job_id, self.payload))
        if self.steps:  # A middleware is calling `handle` again, which begins a new pass.
            self.steps, self.commits.unsaved = None, []
        super().enter_handle()

    def conclude(self, spec: Spec) -> Done:
        done = super().conclude(spec)
        if self.result is not None and (done.keep_for or self.payload.parent.startswith(GATHER)):
            extras = self.payload.extras
            sealed = self.payload.encrypted or bool(extras and extras.seals_result)
            try:
                types = result_types(spec)
                done.result = pack_value(
                    self.runtime, types, spec.label, self.result, sealed=sealed
                )
            except DispatchError as error:  # The job has done its work, and must not run again.
                log.error("The result of %s was not kept: %s", self.payload.name, error)
                done.failure = describe(error, secret=self.payload.encrypted)
        return done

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
            with suppress(StoreUnavailable):  # No job can be claimed meanwhile either.
                self.driver.transact(lambda tx: hold_starts(tx, key, release.delay))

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
                with self._carried_context():
                    return self._perform()
            finally:
                if interrupter and not interrupter.is_over:
                    interrupter.close()
        except BaseException as error:
            with suppress(Exception):  # A broken connection must not hide the error.
                self.rollback()
            return self._end_with(error)

    def _end_with(self, raised: BaseException) -> Outcome:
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
        if self.payload.foreign:
            return self._perform_plain_rq_job()
        if self.payload.event_key:
            return self._store_event(self.payload.event_key)
        spec = find_spec(self.payload)
        self._stop_unless_it_should_run()
        if self.payload.hook:
            self._call_failed_hook(spec, self.payload.hook)
        else:
            job = self._load_job(spec)
            if signals.job_started.receivers:
                self._announce_start(job)
            self.call(job, spec)
        assert self.ended_as is not None
        if signals.job_succeeded.receivers or not isinstance(self.ended_as, Done):
            self.announce(self.ended_as)
        return self.ended_as

    def _stop_unless_it_should_run(self) -> None:
        payload, status = self.payload, self.status
        if payload.hook:
            return
        if self.job_id in self.cache.cancelled or (payload.batch and self._is_in_halted_batch()):
            raise Stop(Cancelled())
        if payload.parent.startswith(GATHER) and self._is_no_longer_gathered():
            raise Stop(Cancelled())
        if status.revived and status.has_log:
            rewind_after_undos(self.commits, self.driver, self.stored.id, status)
        if status.killed_by:
            raise rebuild(status.killed_by)
        if payload.extras and has_expired(payload.extras, status, self.driver.clock()):
            raise Stop(Cancelled(describe(JobExpired("The job expired before it could start."))))
        has_deadline = payload.retry_for is not None and (self.number > 1 or not status.has_log)
        if has_deadline and is_past_deadline(payload, status, self.driver.clock()):
            raise Fail(DeadlinePassed("The job's retry_until passed before this attempt."))
        may_be_superseded = payload.debounce and not (status.revived or status.has_log)
        if may_be_superseded and self._gives_way_to_a_later_job():
            raise Stop(Skipped())

    def _gives_way_to_a_later_job(self) -> bool:
        is_late = is_superseded(self.driver, self.job_id, self.payload)
        if not (limit := self.options.max_debounce):
            return is_late
        job_id, payload = self.job_id, self.payload
        return self.driver.transact(
            lambda tx: may_wait_longer(tx, job_id, payload, limit, is_superseded=is_late)
        )

    def _is_in_halted_batch(self) -> bool:
        def read_batch(batch_id: str) -> BatchRecord | None:
            if batch_id not in self.cache.batches:
                self.cache.batches[batch_id] = self.driver.get(BATCH + batch_id, BatchRecord)
            return self.cache.batches[batch_id]

        if self.stored.read_status().failed:
            return False  # After `rq requeue`, the failure that halts the batch is this job's own.
        return is_in_halted_batch(self.payload, read_batch, revived=self.status.revived)

    def _is_no_longer_gathered(self) -> bool:
        key = gathering_of(self.payload.parent)
        return not self.status.revived and self.driver.get(key, Gathering) is None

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
            give_back_connections(session)
        return job

    def _announce_start(self, job: Queueable) -> None:
        signals.emit(signals.job_started, self.runtime.app, job=self._reference(), instance=job)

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
