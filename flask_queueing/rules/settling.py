"""Storing outcomes: each job's next state, with all that follows from it, in one transaction."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..drivers.base import Driver, Move, Transaction
from ..errors import StoreUnavailable
from ..format.failures import describe
from ..format.outcomes import (
    RETURNED,
    Blocked,
    Cancelled,
    Done,
    Ended,
    EndedByRq,
    Ending,
    Failed,
    HookRaised,
    NotUnderstood,
    Postponed,
    Retry,
    Returned,
    Skipped,
    Snoozed,
    Suspended,
    Undecided,
    Waiting,
)
from ..format.payload import Hook, Payload, amend
from ..format.plans import BATCH, ChainPlan, ChainRecord
from ..format.status import HistoryEntry, JobStatus
from ..format.stored import NewJob, StoredJob
from ..jobs.options import Defaults
from ..support.ids import new_id
from .circuits import count_failure
from .departures import REMEMBERED_FOR, note_departure
from .flows import Flows
from .gathering import Gathering, call_off_gathering, is_called_off
from .locks import Hold, release, wait_for_lock
from .pauses import put_aside
from .spent_logs import SpentLogList
from .steps import last_final_failure, undo_chain_id
from .wait_lists import (
    give_up_turn,
    records_of_turn,
    records_to_wait_on,
    wait_behind_others,
    wait_for_time,
)

log = logging.getLogger("flask_queueing")

FAILURE = "failed:"  # the label of a failed job goes on with "<job>|<error>"

_HISTORY = 10


@dataclass
class Settled:
    """What the caller of `settle` has to act on."""

    hooks: list[StoredJob] = field(default_factory=list)  # calls of `failed()`, already claimed
    duplicates: list[NewJob] = field(default_factory=list)
    stale: set[str] = field(default_factory=set)  # jobs that another worker has taken over
    has_queued: bool = False  # New jobs have followed from the endings.


def settle(driver: Driver, ended: Sequence[Ended], *, keep_hooks: bool = True) -> Settled:
    """With `keep_hooks`, the caller will run the hooks. Otherwise they are queued for anyone."""
    try:
        return driver.transact(lambda tx: Settlement(tx, driver.clock(), keep_hooks).run(ended))
    except StoreUnavailable:
        raise
    except Exception as error:
        # One job that cannot be settled must not hold up the others, nor stop the worker.
        total = Settled()
        if len(ended) == 1:
            log.exception("The outcome of job %s could not be stored, so it fails.", ended[0][0].id)
            entry = HistoryEntry(1, driver.clock(), 0, "failed", describe(error))
            move = Move(ended[0][0], "failed", JobStatus(history=(entry,)))
            driver.transact(lambda tx: tx.move(move))
            return total
        for one in ended:
            settled = settle(driver, [one], keep_hooks=keep_hooks)
            total.hooks += settled.hooks
            total.duplicates += settled.duplicates
            total.stale |= settled.stale
        return total


def _records_of_limits(job: StoredJob, ending: Ending) -> Iterator[str]:
    """Those that settling this job may change, besides the locks that it holds."""
    if isinstance(ending.outcome, Blocked):
        yield from records_to_wait_on(ending.outcome)
    if job.raw_status and not ending.took_its_turn and (waited_for := job.read_status().waited_for):
        yield from records_of_turn(waited_for)
    for circuit in ending.circuits:
        yield circuit.key


class Settlement:
    """Applies outcomes to their jobs, inside one store transaction."""

    def __init__(self, tx: Transaction, clock: float, keep_hooks: bool = False) -> None:
        self.tx = tx
        self._clock = clock
        self._keep_hooks = keep_hooks
        self.flows = Flows(tx)
        self._spent_logs = SpentLogList(tx, clock)
        self._settled = Settled(duplicates=self.flows.duplicates)

    def run(self, ended: Sequence[Ended]) -> Settled:
        tx, involved = self.tx, []
        holds: list[Hold] = []
        for job, ending in ended:
            outcome = ending.outcome
            if ending.locks:
                holds += (Hold(key, job.id, job.token) for key in ending.locks)
            if outcome == RETURNED.outcome and not ending.log:
                tx.move(Move(job, "queued", front=True))
            elif not isinstance(outcome, EndedByRq):
                payload = job.read_payload()
                has_ties = payload.unique or payload.parent or job.raw_status
                if isinstance(outcome, Done) and not (has_ties or outcome.keep_for):
                    tx.change.finished.append(job)
                    if ending.log:
                        self._discard_log(job, ending)
                else:
                    involved.append((job, payload, ending))
        # These have effects beyond their own row, so first make sure that they are still ours.
        current = tx.jobs([job.id for job, _, _ in involved])
        self.flows.prepare(payload for _, payload, _ in involved)
        # Reading all the locks and limits at once takes their rows in an order that all agree on.
        limits = [key for job, _, ending in involved for key in _records_of_limits(job, ending)]
        tx.load([*(hold.key for hold in holds), *limits])
        release(tx, holds)
        for job, payload, ending in involved:
            if job.id in current and current[job.id].token == job.token:
                self.apply(job, payload, ending)
            else:
                self._settled.stale.add(job.id)
                tx.change.finished.append(job)  # This removes only what is left of the old claim.
        self._settled.has_queued = bool(tx.change.pushes)
        return self._settled

    def apply(self, job: StoredJob, payload: Payload, ending: Ending) -> None:
        tx, outcome, status = self.tx, ending.outcome, job.read_status()
        if status.failed:  # `rq requeue` has queued it again without telling its flows.
            self.flows.reopen(job.id, payload.parent)
            status = status.afresh()
        keeps_its_place = isinstance(outcome, Returned | Undecided) or (
            isinstance(outcome, Blocked) and outcome.wait_list == status.waited_for
        )
        if status.waited_for and not (ending.took_its_turn or keeps_its_place):
            give_up_turn(tx, status.waited_for)
        for circuit in ending.circuits:
            count_failure(tx, circuit.key, circuit.cooldown)
        if isinstance(outcome, Done | Skipped | HookRaised | Cancelled):
            self._discard_log(job, ending)
        if ending.log:
            status = replace(status, has_log=True)
            if ending.log.made_progress:
                status = status.after_checkpoint()
        match outcome:
            case Done(keep_for=keep_for, members=members):
                if members:
                    self.flows.start(members, BATCH + payload.batch)
                self._finish(job, payload, status, ending, keep_for)
            case Skipped(keep_for=keep_for):
                note_departure(tx, job.id, "skipped")
                self._finish(job, payload, status, ending, keep_for)
            case HookRaised():
                self._finish(job, payload, status, ending, keep_for=None)
            case Retry(delay=delay) | Snoozed(delay=delay):
                status = self._with_attempt(status, ending)
                tx.move(Move(job, "delayed" if delay else "queued", status, delay))
            case Failed():
                status = self._with_attempt(status, ending)
                self._fail(job, payload, status, outcome)
                self._start_undos(undo_chain_id(job.id, last_final_failure(status)), ending)
            case Cancelled(failure=failure, had_started=had_started):
                if failure or had_started:
                    status = self._with_attempt(status, ending)
                cancelled = replace(status, waited_for="", pause=None)
                tx.move(Move(job, "cancelled", cancelled, REMEMBERED_FOR))
                self.call_off(job, payload, ending)
            case Suspended():
                tx.move(self._suspend(job, status, outcome))
            case Blocked() | Postponed() | NotUnderstood():
                tx.move(self._hold_back(job, status, outcome))
            case Returned(solo=solo, largest_group=size):
                size = size or status.largest_group
                status = replace(status, solo=solo or status.solo, largest_group=size)
                tx.move(Move(job, "queued", status, front=True))
            case Undecided(failure=failure):
                tx.move(Move(job, "queued", replace(status, killed_by=failure), front=True))

    def call_off(self, job: StoredJob, payload: Payload, ending: Ending) -> None:
        """Do what follows from a job's cancellation, besides moving the job itself."""
        pause = job.read_status().pause
        if pause and pause.kind == "gather":
            call_off_gathering(self.tx, pause.key)
        self._start_undos(new_id(), ending)
        self.flows.end(job.id, payload, "cancelled")

    def delete(self, job: StoredJob, last_state: str) -> None:
        """Remove a job that has not run to its end."""
        self.tx.move(Move(job, None))
        note_departure(self.tx, job.id, last_state)
        if job.read_status().has_log:
            self._spent_logs.add(job.id)

    def _discard_log(self, job: StoredJob, ending: Ending) -> None:
        log, outcome, keep_for = ending.log, ending.outcome, 0.0
        if log is None and not job.read_status().has_log:
            return
        if log and log.has_steps:  # A job that is kept shows its steps.
            keep_for = REMEMBERED_FOR if isinstance(outcome, Cancelled) else 0
            if isinstance(outcome, Done | Skipped):
                keep_for = outcome.keep_for or 0
        self._spent_logs.add(job.id, log.size if log and log.is_plain else None, keep_for)

    def _start_undos(self, chain_id: str, ending: Ending) -> None:
        if ending.log and ending.log.undos:
            self.flows.start([ChainPlan(chain_id, list(ending.log.undos))])

    def _suspend(self, job: StoredJob, status: JobStatus, outcome: Suspended) -> Move:
        """What the job waits for may have happened since it looked. Then it goes on at once."""
        tx, pause = self.tx, outcome.pause
        status = replace(status, pause=pause, waited_for="", unknown_since=None)
        if not status.revived and is_called_off(tx, job.read_payload().parent):
            return Move(job, "queued", status)
        if pause.kind == "event":
            is_over = tx.get(pause.key, str) != outcome.latest_event
        elif pause.kind == "gather":
            if outcome.gathered:
                self.flows.start_gathered(pause.key, outcome.gathered)
            gathering = tx.get(pause.key, Gathering)
            is_over = gathering is None or gathering.pending == 0
        elif pause.kind == "undo" and (undos := tx.get(pause.key, ChainRecord)):
            tx.put(pause.key, replace(undos, is_awaited=True))
            is_over = False
        else:
            is_over = pause.kind == "undo"
        return Move(job, "queued", status) if is_over else put_aside(tx, job, status, pause)

    def _hold_back(self, job: StoredJob, status: JobStatus, outcome: Waiting) -> Move:
        unknown_since = None
        if isinstance(outcome, NotUnderstood):
            unknown_since = status.unknown_since or self._clock
        wait_list = outcome.wait_list if isinstance(outcome, Blocked) else ""
        status = replace(status, waited_for=wait_list, unknown_since=unknown_since)
        if isinstance(outcome, Blocked) and outcome.behind_others:
            return wait_behind_others(self.tx, job, status, wait_list)
        if outcome.delay is None:
            return wait_for_lock(self.tx, job, status, wait_list)
        if wait_list:
            return wait_for_time(self.tx, job, status, wait_list, outcome.delay)
        return Move(job, "delayed", status, outcome.delay)

    def _finish(
        self,
        job: StoredJob,
        payload: Payload,
        status: JobStatus,
        ending: Ending,
        keep_for: float | None,
    ) -> None:
        if keep_for:
            self.tx.move(Move(job, "done", self._with_attempt(status, ending), keep_for))
        else:
            self.tx.change.finished.append(job)
        if isinstance(done := ending.outcome, Done):
            self.flows.end(job.id, payload, "done", done.failure, done.result)
        else:
            self.flows.end(job.id, payload, "done")

    def _fail(self, job: StoredJob, payload: Payload, status: JobStatus, outcome: Failed) -> None:
        label = f"{FAILURE}{payload.name[:100]}|{outcome.failure.type[:80]}"
        self.tx.move(Move(job, "failed", status, label=label))
        self.flows.end(job.id, payload, "failed", outcome.failure)
        if not outcome.has_hook:
            return
        # The hook is a job of its own, stored with the failure, so a crash cannot skip it.
        hook = Hook(job.id, status.attempts, outcome.failure)
        call = amend(job.payload, hook=hook, unique=None, parent=None, retry_for=None)
        token = job.token if self._keep_hooks else ""
        title = f"{payload.name}.failed"
        new = NewJob(new_id(), job.queue, title, call, Defaults().timeout, token=token)
        self.tx.push(new)
        if token:
            self._settled.hooks.append(StoredJob(new.id, job.queue, bytes(call), b"", token, 0))

    def _with_attempt(self, status: JobStatus, ending: Ending) -> JobStatus:
        """The status with one more entry in its history."""
        outcome, number = ending.outcome, status.attempts + 1
        started = ending.started or self._clock
        entry = HistoryEntry(number, started, ending.seconds, ending.kind, ending.failure)
        return JobStatus(
            attempts=status.attempts if isinstance(outcome, Snoozed | Cancelled) else number,
            history=(*status.history, entry)[-_HISTORY:],
            first_started=status.first_started or self._clock - ending.seconds,
            failed=isinstance(outcome, Failed),
            revived=status.revived,
            solo=status.solo,
            has_log=status.has_log,
            progress=ending.progress,
            progress_message=ending.progress_message,
            result=outcome.result if isinstance(outcome, Done) else "",
        )
