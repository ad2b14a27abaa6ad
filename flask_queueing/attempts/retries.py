"""The retry decision. It is a pure function, and no other code decides what an error means."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from ..drivers.sql.link import is_outage
from ..errors import (
    DeadlinePassed,
    GatherFailed,
    JobReleased,
    MissingModel,
    StepError,
    UnknownJob,
    UnreadableJob,
    WorkerLost,
)
from ..format.failures import describe
from ..format.outcomes import (
    Failed,
    HookRaised,
    NotUnderstood,
    Outcome,
    Postponed,
    Retry,
    Returned,
    Skipped,
    Snoozed,
)
from ..format.payload import Extras, Payload
from ..format.status import JobStatus
from ..jobs.interrupts import Fail, Interrupt, Release, Snooze, Stop
from ..jobs.options import Defaults, Options
from .context import Stage

_UNKNOWN_PAUSE = 2  # seconds for which a job that is not understood is left to other workers
_OUTAGE_PAUSE = 1
_HOOK_TRIES = 3


class WorkerWentSilent(Interrupt):
    """Stands for an attempt whose whole worker has died. Nobody knows how far it got."""

    def __init__(self, worker: str) -> None:
        self.error = WorkerLost(f"The worker {worker} went silent while it ran the job.")


@dataclass(frozen=True, slots=True)
class Facts:
    """All that the decision depends on, besides the error."""

    payload: Payload
    status: JobStatus  # as it was before this attempt
    options: Options
    has_failed_hook: bool
    stage: Stage
    defaults: Defaults
    deploy_grace: float
    runs_in_caller: bool  # as on the `sync` connection, and in `drain()`
    shares_process: bool  # with other attempts that run at the same time
    now: float
    jitter: float  # a factor near 1, which spreads out jobs that failed together
    own_backoff: float | None = None  # what the job's method `backoff` has asked for
    was_held_up: bool = False  # Another job has blocked its event loop for a long time.

    @property
    def number(self) -> int:
        return self.status.attempts + 1


def decide_retry(raised: BaseException, facts: Facts) -> Outcome:
    """What becomes of a job whose attempt ended with `raised`."""
    if isinstance(raised, Stop):
        return raised.outcome
    if isinstance(raised, KeyboardInterrupt) and facts.runs_in_caller:
        return Returned()  # It is meant for the program, and not for the job.
    error = error_behind(raised)
    failure = describe(error, secret=facts.payload.encrypted)

    # These are not the job's fault, so they use no try.
    if facts.stage is not Stage.HANDLING and is_outage(raised):
        return Postponed(_OUTAGE_PAUSE, failure)
    if isinstance(raised, sa.exc.TimeoutError) and facts.shares_process:
        return Postponed(_OUTAGE_PAUSE, failure)  # Other jobs hold all of the pool's connections.
    if facts.was_held_up and _is_a_missed_deadline(raised):
        return Postponed(_OUTAGE_PAUSE, failure)
    if facts.stage is Stage.LOADING:
        if isinstance(raised, MissingModel) and facts.options.delete_when_missing_models:
            return Skipped()
        if isinstance(raised, UnknownJob) and _is_within_deploy_grace(facts):
            return NotUnderstood(min(_UNKNOWN_PAUSE, facts.deploy_grace), failure)

    # A call of `failed()` is repeated only if it may never have begun.
    if facts.payload.hook:
        if isinstance(raised, WorkerWentSilent) and facts.number < _HOOK_TRIES:
            return Retry(0)
        return HookRaised(failure)

    if isinstance(raised, Snooze) and not is_past_deadline(
        facts.payload, facts.status, facts.now, raised.delay
    ):
        return Snoozed(raised.delay)

    cannot_load = facts.stage is Stage.LOADING and isinstance(raised, MissingModel | UnreadableJob)
    delay = _delay_after(raised, facts)
    # Another try would meet the same failed `gather`, or the same mistake in a step.
    if (
        isinstance(raised, Fail | GatherFailed | StepError)
        or cannot_load
        or not _has_another_try(facts, delay)
    ):
        return Failed(failure, facts.has_failed_hook)
    return Retry(delay, None if isinstance(raised, Release) else failure)


def error_behind(raised: BaseException) -> BaseException:
    """The exception that `failed()`, the signals and the log get to see."""
    if isinstance(raised, Snooze):
        return DeadlinePassed("The job would snooze past its retry_until.")
    if isinstance(raised, Release):
        return JobReleased("The job was released, and has no try left.")
    if isinstance(raised, Fail):
        return raised.error.with_traceback(raised.error.__traceback__ or raised.__traceback__)
    return raised.error if isinstance(raised, WorkerWentSilent) else raised


def is_past_deadline(payload: Payload, status: JobStatus, now: float, delay: float = 0) -> bool:
    """Whether an attempt that starts after `delay` would miss the job's `retry_until`."""
    if payload.retry_for is None:
        return False
    if payload.retry_until is not None and not status.revived:
        return now + delay > payload.retry_until
    return now + delay > (status.first_started or now) + payload.retry_for


def has_expired(extras: Extras, status: JobStatus, now: float) -> bool:
    has_started = bool(status.history or status.has_log)
    return extras.expires is not None and now > extras.expires and not has_started


def _is_a_missed_deadline(raised: BaseException) -> bool:
    """Each library has its own class for that, and they have only this word in common."""
    return any("Timeout" in cls.__name__ for cls in type(raised).__mro__)


def _is_within_deploy_grace(facts: Facts) -> bool:
    return facts.now - (facts.status.unknown_since or facts.now) < facts.deploy_grace


def _delay_after(raised: BaseException, facts: Facts) -> float:
    if isinstance(raised, Release):
        return raised.delay
    if isinstance(raised, WorkerWentSilent):
        return 0  # The job has waited out the silence already.
    if facts.own_backoff is not None:
        return facts.own_backoff
    waits: Sequence[float] | None = facts.options.backoff
    if not waits or callable(waits):
        waits = facts.defaults.backoff
    if waits:
        return waits[min(facts.number, len(waits)) - 1]
    doublings = min(facts.number - 1, 10)
    return min(5 * 2.0**doublings, 3600) * facts.jitter


def _has_another_try(facts: Facts, delay: float) -> bool:
    payload = facts.payload
    if payload.foreign:
        return facts.number <= payload.foreign.retries_left
    if is_past_deadline(payload, facts.status, facts.now, delay):
        return False
    if payload.retry_for is not None and facts.options.tries is None:
        return True  # The deadline is its only limit.
    return facts.number < (facts.options.tries or facts.defaults.tries)
