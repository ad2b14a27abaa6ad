"""Starting jobs, chains and batches, and moving a flow forward when one of its parts ends.

A job or a flow names the flow that waits for it as its `parent`. When it ends, the parent is told
in the same transaction, so no crash can drop a step or fire a callback twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..drivers.base import Transaction
from ..format.failures import Failure
from ..format.payload import FailedJob, Payload, amend
from ..format.plans import (
    BATCH,
    CANCELLED_CHAIN,
    CHAIN,
    BatchPlan,
    BatchRecord,
    ChainPlan,
    ChainRecord,
    Plan,
    Result,
)
from ..format.stored import NewJob
from .batch_members import HALTED, Sweep, forget_member_failure, list_members, note_member_result
from .departures import REMEMBERED_FOR, note_departure
from .gathering import GATHER, GatheredJob, expect_members, note_member_ended, note_started
from .pauses import wake_jobs_awaiting
from .saved_schedules import CHANGE_JOB, RUN_OF, Run, ScheduleChange, apply_changes, note_failed_run
from .stored_events import store_event
from .unique import may_be_queued, release_unique_lock, take_unique_lock


class _PartEnded(NamedTuple):
    """A job or a flow has ended, and its parent has yet to hear of it."""

    parent: str
    id: str
    result: Result
    cause: FailedJob | None = None


class Flows:
    """Applies the rules of flows in one transaction. It notes the duplicates that it skips."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.duplicates: list[NewJob] = []

        self._endings: deque[_PartEnded] = deque()

    def start(self, plans: Sequence[Plan], parent: str = "") -> None:
        """Queue some plans; with a `parent`, as new members of that batch."""
        if parent:
            if (batch := self.tx.get(parent, BatchRecord)) is None:
                return
            list_members(self.tx, parent.removeprefix(BATCH), plans, batch.total)
            batch.total += len(plans)
            self.tx.put(parent, batch)
        self._start(plans, parent, parent.removeprefix(BATCH))
        self._tell_parents()

    def prepare(self, payloads: Iterable[Payload]) -> None:
        """Fetch at once the records that ending these jobs will need."""
        keys = (key for payload in payloads for key in (payload.unique, payload.parent))
        self.tx.load(key for key in keys if key and not key.startswith(RUN_OF))

    def start_gathered(self, key: str, jobs: Sequence[NewJob]) -> None:
        """Queue the jobs of a `step.gather`. Each has its parent already."""
        expect_members(self.tx, key, [job.read_payload().parent for job in jobs])
        note_started(self.tx, key, [job.id for job in jobs])
        self._start(jobs, "", "")

    def start_runs(self, runs: Sequence[Run]) -> None:
        """Queue what saved schedules have fired."""
        self.prepare(run.plan.read_payload() for run in runs if isinstance(run.plan, NewJob))
        for run in runs:
            self._start([run.plan], run.parent, "")
        self._tell_parents()

    def end(
        self,
        job_id: str,
        payload: Payload,
        result: Result,
        failure: Failure | None = None,
        value: str = "",
    ) -> None:
        """`value` is what the job has returned, for a job that gathers it."""
        release_unique_lock(self.tx, job_id, payload)
        self._note_job_ended(job_id, payload, result, failure, value)
        self._tell_parents()

    def cancel_chain(self, chain_id: str) -> ChainRecord | None:
        """End a chain that is under way. The caller has to cancel its current step."""
        chain = self.tx.get(CHAIN + chain_id, ChainRecord)
        if chain is None or chain.failed:
            return None
        self._note_ending(_PartEnded(CHAIN + chain_id, chain.current, "cancelled"))
        self._tell_parents()
        return chain

    def revive(self, job_id: str, payload: Payload, *, reopen: bool) -> bool:
        """Take back a job's failure.

        False if it could not run: an equal unique job is under way, or its batch was cancelled.
        """
        if is_in_halted_batch(payload, lambda i: self.tx.get(BATCH + i, BatchRecord), revived=True):
            return False
        needs_lock = payload.unique and not payload.debounce
        if needs_lock and not take_unique_lock(self.tx, job_id, payload):
            return False
        if reopen:
            self.reopen(job_id, payload.parent)
        return True

    def reopen(self, part_id: str, parent: str) -> None:
        """Tell the flows around a failed job that it is running again."""
        while parent:
            if parent.startswith(CHAIN) and (chain := self.tx.get(parent, ChainRecord)):
                chain.failed = False
                self.tx.put(parent, chain)
                part_id, parent = parent.removeprefix(CHAIN), chain.parent
            elif parent.startswith(BATCH) and (batch := self.tx.get(parent, BatchRecord)):
                reported_failure = _reported_failure(batch)
                if not reported_failure and batch.finished is not None:
                    # The flow around it has moved on, and must not hear of a second ending.
                    batch.parent = ""
                batch.failed, batch.finished = batch.failed - 1, None
                self.tx.put(parent, batch)
                forget_member_failure(self.tx, parent.removeprefix(BATCH), part_id)
                part_id = parent.removeprefix(BATCH)
                parent = batch.parent if reported_failure else ""
            else:
                return

    def abandon(self, parent: str) -> None:
        """A failed part of this flow is being deleted, so the chains around it can never go on."""
        while parent:
            if parent.startswith(CHAIN) and (chain := self.tx.get(parent, ChainRecord)):
                self._drop_chain(parent, chain)
                note_departure(self.tx, parent.removeprefix(CHAIN), "failed")
                parent = chain.parent
            elif parent.startswith(BATCH) and (batch := self.tx.get(parent, BatchRecord)):
                parent = batch.parent if _reported_failure(batch) else ""
            else:
                return

    def delete_batch(self, key: str, batch: BatchRecord) -> None:
        self.abandon(key)
        self.tx.delete(key)
        note_departure(self.tx, key.removeprefix(BATCH), batch.state)

    def _start(self, plans: Sequence[Plan], parent: str, batch: str) -> None:
        payloads = {plan.id: plan.read_payload() for plan in plans if isinstance(plan, NewJob)}
        self.tx.load(payload.unique for payload in payloads.values() if payload.unique)
        if changes := [payload for payload in payloads.values() if payload.job == CHANGE_JOB]:
            apply_changes(self.tx, [ScheduleChange.carried_by(payload) for payload in changes])
        for plan in plans:
            if isinstance(plan, NewJob):
                if payloads[plan.id].job != CHANGE_JOB:
                    self._start_job(plan, payloads[plan.id], parent, batch)
            elif isinstance(plan, ChainPlan):
                self._start_chain(plan, parent, batch)
            else:
                self._start_batch(plan, parent, batch)

    def _start_job(self, job: NewJob, payload: Payload, parent: str, batch: str) -> None:
        if payload.event_key:
            store_event(self.tx, payload.event_key, job.payload)
        elif not may_be_queued(self.tx, job.id, payload):
            self.duplicates.append(
                replace(job, duplicate_of=self.tx.get(payload.unique, str) or "")
            )
            self._note_job_ended(job.id, replace(payload, parent=parent or payload.parent), "done")
        elif parent or batch:
            self.tx.push(replace(job, payload=amend(job.payload, parent=parent, batch=batch)))
        else:
            self.tx.push(job)

    def _start_chain(self, plan: ChainPlan, parent: str, batch: str) -> None:
        if not plan.steps:
            self._note_ending(_PartEnded(parent, plan.id, "done"))
            return
        key = CHAIN + plan.id
        first = plan.steps[0].id
        self.tx.put(key, ChainRecord(len(plan.steps), parent, batch, plan.catch, current=first))
        for position, step in enumerate(plan.steps[1:], start=1):
            self.tx.put(_step_key(key, position), [step])
        self._start(plan.steps[:1], key, batch)

    def _start_batch(self, plan: BatchPlan, parent: str, around: str) -> None:
        key = BATCH + plan.id
        batch = BatchRecord(plan.name, self.tx.now, parent, around, plan.allow_failures)
        batch.then, batch.catch, batch.finally_ = plan.then, plan.catch, plan.finally_
        batch.total = len(plan.members)
        self.tx.put(key, batch)
        list_members(self.tx, plan.id, plan.members, 0)
        self._start(plan.members, key, plan.id)
        if not plan.members:
            self._finish_batch(key, batch)

    def _note_job_ended(
        self,
        job_id: str,
        payload: Payload,
        result: Result,
        failure: Failure | None = None,
        value: str = "",
    ) -> None:
        if payload.parent.startswith(GATHER):
            error = str(failure or ("" if result == "done" else f"It is {result}."))
            ended = GatheredJob(job_id, payload.job, value, error)
            note_member_ended(self.tx, payload.parent, ended)
        elif payload.parent:
            cause = (
                FailedJob(job_id, payload.name, str(failure or "")) if result == "failed" else None
            )
            self._note_ending(_PartEnded(payload.parent, job_id, result, cause))

    def _note_ending(self, ended: _PartEnded) -> None:
        if ended.parent:
            self._endings.append(ended)

    def _tell_parents(self) -> None:
        """This loops rather than recurses, because a long chain of duplicates ends in one go."""
        while self._endings:
            ended = self._endings.popleft()
            if ended.parent.startswith(CHAIN):
                if chain := self.tx.get(ended.parent, ChainRecord):
                    self._advance_chain(chain, ended)
            elif ended.parent.startswith(RUN_OF):
                if ended.result == "failed" and ended.cause:
                    note_failed_run(self.tx, ended.parent, ended.cause)
            elif batch := self.tx.get(ended.parent, BatchRecord):
                self._advance_batch(batch, ended)

    def _advance_chain(self, chain: ChainRecord, ended: _PartEnded) -> None:
        key, chain_id = ended.parent, ended.parent.removeprefix(CHAIN)
        self.tx.put(key, chain)
        if ended.result == "done" and chain.position + 1 < chain.length:
            chain.position += 1
            step_key = _step_key(key, chain.position)
            steps = self.tx.get(step_key, list[Plan]) or []
            chain.current = steps[0].id if steps else ""
            self.tx.delete(step_key)
            self._start(steps, key, chain.batch)
            return
        if ended.result == "failed":
            chain.failed = True  # Its steps stay, for a retry to go on with.
            self._fire(chain, "catch", "", ended.cause)
        else:
            self._drop_chain(key, chain)
        if ended.result == "cancelled":
            self.tx.put(CANCELLED_CHAIN + chain_id, True, REMEMBERED_FOR)
        self._note_ending(_PartEnded(chain.parent, chain_id, ended.result, ended.cause))

    def _drop_chain(self, key: str, chain: ChainRecord) -> None:
        self.tx.delete(key)
        for position in range(chain.position + 1, chain.length):
            self.tx.delete(_step_key(key, position))
        if chain.is_awaited:
            wake_jobs_awaiting(self.tx, key)

    def _advance_batch(self, batch: BatchRecord, ended: _PartEnded) -> None:
        key, batch_id = ended.parent, ended.parent.removeprefix(BATCH)
        setattr(batch, ended.result, getattr(batch, ended.result) + 1)
        self.tx.put(key, batch)
        note_member_result(self.tx, batch_id, ended.id, ended.result)
        if ended.result == "failed":
            if batch.failed == 1 and batch.halted:
                self.tx.put(HALTED + batch_id, Sweep())
            batch.first_failure = batch.first_failure or ended.cause
            self._fire(batch, "catch", batch_id, ended.cause)
        if batch.pending == 0:
            self._finish_batch(key, batch)

    def _finish_batch(self, key: str, batch: BatchRecord) -> None:
        batch.finished, batch_id = self.tx.now, key.removeprefix(BATCH)
        if batch.halted:
            self.tx.delete(HALTED + batch_id)
        if batch.done == batch.total and not batch.stopped:
            self._fire(batch, "then", batch_id)
        self._fire(batch, "finally_", batch_id)
        result = batch.result_for_parent
        self._note_ending(_PartEnded(batch.parent, batch_id, result, batch.first_failure))

    def _fire(
        self, flow: ChainRecord | BatchRecord, name: str, batch: str, cause: FailedJob | None = None
    ) -> None:
        if callback := getattr(flow, name):
            setattr(flow, name, None)
            if cause:
                callback = _with_cause(callback, cause)
            # Only a single job is told its batch. The jobs of a chain would pass for members, and
            # be cancelled with the batch.
            self._start([callback], "", batch if isinstance(callback, NewJob) else "")


def _with_cause(plan: Plan, cause: FailedJob) -> Plan:
    """Tell each job of a `catch` callback which job has failed."""
    if isinstance(plan, NewJob):
        return replace(plan, payload=amend(plan.payload, caught=cause))
    if isinstance(plan, ChainPlan):
        return replace(plan, steps=[_with_cause(step, cause) for step in plan.steps])
    return replace(plan, members=[_with_cause(member, cause) for member in plan.members])


def _reported_failure(batch: BatchRecord) -> bool:
    return batch.finished is not None and batch.result_for_parent == "failed"


def _step_key(chain_key: str, position: int) -> str:
    return f"step:{chain_key.removeprefix(CHAIN)}:{position}"


def is_in_halted_batch(
    payload: Payload, read_batch: Callable[[str], BatchRecord | None], *, revived: bool
) -> bool:
    """Whether a batch around this job cancels the members that have not started."""
    batch_id = payload.batch if payload.parent else ""
    while batch_id and (batch := read_batch(batch_id)):
        # A member that someone has retried by hand runs even while others are still failed.
        if batch.stopped or (batch.halted and not revived):
            return True
        batch_id = batch.batch if batch.parent else ""
    return False
