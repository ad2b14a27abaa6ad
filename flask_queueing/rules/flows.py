"""Starting jobs, chains and batches, and moving a flow forward when one of its parts ends.

A job or a flow names the flow that waits for it as its `parent`. When it ends, the parent is told
in the same transaction, so no crash can drop a step or fire a callback twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from ..drivers.base import Transaction
from ..format.payload import Payload, amend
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
from .departures import REMEMBERED_FOR, note_departure
from .unique import may_be_queued, release_unique_lock, take_unique_lock


class Flows:
    """Applies the rules of flows in one transaction. It notes the duplicates that it skips."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.duplicates: list[NewJob] = []
        self._endings: deque[tuple[str, Result]] = deque()

    def start(self, plans: Sequence[Plan], parent: str = "") -> None:
        """Queue some plans; with a `parent`, as new members of that batch."""
        if parent:
            if (batch := self.tx.get(parent, BatchRecord)) is None:
                return
            batch.total += len(plans)
            self.tx.put(parent, batch)
        self._start(plans, parent, parent.removeprefix(BATCH))
        self._tell_parents()

    def prepare(self, payloads: Iterable[Payload]) -> None:
        """Fetch at once the records that ending these jobs will need."""
        self.tx.load(key for payload in payloads for key in (payload.unique, payload.parent) if key)

    def end(self, job_id: str, payload: Payload, result: Result) -> None:
        release_unique_lock(self.tx, job_id, payload)
        self._note_ending(payload.parent, result)
        self._tell_parents()

    def revive(self, job_id: str, payload: Payload, *, reopen: bool) -> bool:
        """Take back a job's failure.

        False if it could not run: an equal unique job is under way, or its batch was cancelled.
        """
        if is_in_halted_batch(payload, lambda i: self.tx.get(BATCH + i, BatchRecord), revived=True):
            return False
        needs_lock = payload.unique and not payload.debounce
        if needs_lock and not take_unique_lock(self.tx, job_id, payload):
            return False
        self.reopen(payload.parent if reopen else "")
        return True

    def reopen(self, parent: str) -> None:
        """Tell the flows around a failed job that it is running again."""
        while parent:
            if parent.startswith(CHAIN) and (chain := self.tx.get(parent, ChainRecord)):
                chain.failed = False
                self.tx.put(parent, chain)
                parent = chain.parent
            elif parent.startswith(BATCH) and (batch := self.tx.get(parent, BatchRecord)):
                reported_failure = _reported_failure(batch)
                if not reported_failure and batch.finished is not None:
                    # The flow around it has moved on, and must not hear of a second ending.
                    batch.parent = ""
                batch.failed, batch.finished = batch.failed - 1, None
                self.tx.put(parent, batch)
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
        for plan in plans:
            if isinstance(plan, NewJob):
                self._start_job(plan, payloads[plan.id], parent, batch)
            elif isinstance(plan, ChainPlan):
                self._start_chain(plan, parent, batch)
            else:
                self._start_batch(plan, parent, batch)

    def _start_job(self, job: NewJob, payload: Payload, parent: str, batch: str) -> None:
        if not may_be_queued(self.tx, job.id, payload):
            self.duplicates.append(job)
            self._note_ending(parent, "done")
        elif parent or batch:
            self.tx.push(replace(job, payload=amend(job.payload, parent=parent, batch=batch)))
        else:
            self.tx.push(job)

    def _start_chain(self, plan: ChainPlan, parent: str, batch: str) -> None:
        if not plan.steps:
            self._note_ending(parent, "done")
            return
        key = CHAIN + plan.id
        self.tx.put(key, ChainRecord(len(plan.steps), parent, batch, plan.catch))
        for position, step in enumerate(plan.steps[1:], start=1):
            self.tx.put(_step_key(key, position), [step])
        self._start(plan.steps[:1], key, batch)

    def _start_batch(self, plan: BatchPlan, parent: str, around: str) -> None:
        key = BATCH + plan.id
        batch = BatchRecord(plan.name, self.tx.now, parent, around, plan.allow_failures)
        batch.then, batch.catch, batch.finally_ = plan.then, plan.catch, plan.finally_
        batch.total = len(plan.members)
        self.tx.put(key, batch)
        self._start(plan.members, key, plan.id)
        if not plan.members:
            self._finish_batch(key, batch)

    def _note_ending(self, parent: str, result: Result) -> None:
        if parent:
            self._endings.append((parent, result))

    def _tell_parents(self) -> None:
        """This loops rather than recurses, because a long chain of duplicates ends in one go."""
        while self._endings:
            key, result = self._endings.popleft()
            if key.startswith(CHAIN):
                if chain := self.tx.get(key, ChainRecord):
                    self._advance_chain(key, chain, result)
            elif batch := self.tx.get(key, BatchRecord):
                self._advance_batch(key, batch, result)

    def _advance_chain(self, key: str, chain: ChainRecord, result: Result) -> None:
        self.tx.put(key, chain)
        if result == "done" and chain.position + 1 < chain.length:
            chain.position += 1
            step_key = _step_key(key, chain.position)
            steps = self.tx.get(step_key, list[Plan]) or []
            self.tx.delete(step_key)
            self._start(steps, key, chain.batch)
            return
        if result == "failed":
            chain.failed = True  # Its steps stay, for a retry to go on with.
            self._fire(chain, "catch", "")
        else:
            self._drop_chain(key, chain)
        if result == "cancelled":
            self.tx.put(CANCELLED_CHAIN + key.removeprefix(CHAIN), True, REMEMBERED_FOR)
        self._note_ending(chain.parent, result)

    def _drop_chain(self, key: str, chain: ChainRecord) -> None:
        self.tx.delete(key)
        for position in range(chain.position + 1, chain.length):
            self.tx.delete(_step_key(key, position))

    def _advance_batch(self, key: str, batch: BatchRecord, result: Result) -> None:
        setattr(batch, result, getattr(batch, result) + 1)
        self.tx.put(key, batch)
        if result == "failed":
            self._fire(batch, "catch", key.removeprefix(BATCH))
        if batch.pending == 0:
            self._finish_batch(key, batch)

    def _finish_batch(self, key: str, batch: BatchRecord) -> None:
        batch.finished = self.tx.now
        if batch.done == batch.total and not batch.stopped:
            self._fire(batch, "then", key.removeprefix(BATCH))
        self._fire(batch, "finally_", key.removeprefix(BATCH))
        self._note_ending(batch.parent, batch.result_for_parent)

    def _fire(self, flow: ChainRecord | BatchRecord, name: str, batch: str) -> None:
        if callback := getattr(flow, name):
            setattr(flow, name, None)
            # Only a single job is told its batch. The jobs of a chain would pass for members, and
            # be cancelled with the batch.
            self._start([callback], "", batch if isinstance(callback, NewJob) else "")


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
