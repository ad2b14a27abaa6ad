"""The rules of uniqueness, chains and batches, applied inside one store transaction.

A job or a flow names the flow that waits for it as its `parent`. When it ends, the parent is told
in the same transaction, so no crash can drop a step or fire a callback twice.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from .drivers.base import Transaction
from .message import Body, Message
from .plans import BatchPlan, BatchRecord, ChainPlan, ChainRecord, Step

BATCH, CHAIN, CANCELLED_CHAIN = "batch:", "chain:", "cancelled-chain:"
_KEEP_CANCELLED = 3600

Result = Literal["done", "failed", "cancelled"]


class Ledger:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.duplicates: list[Message] = []
        self._news: deque[tuple[str, Result]] = deque()

    def start(self, steps: Sequence[Step], parent: str = "") -> None:
        """Queue some steps; with a `parent`, as new members of that batch."""
        if parent:
            if (batch := self.tx.get(parent, BatchRecord)) is None:
                return
            batch.total += len(steps)
            self.tx.put(parent, batch)
        self._start(steps, parent, parent.removeprefix(BATCH))
        self._spread_news()

    def prepare(self, bodies: Iterable[Body]) -> None:
        """Fetch at once the records that ending these jobs will need."""
        self.tx.load(key for body in bodies for key in (body.unique, body.parent) if key)

    def end(self, job_id: str, body: Body, result: Result) -> None:
        self.unlock(job_id, body)
        self._tell(body.parent, result)
        self._spread_news()

    def unlock(self, job_id: str, body: Body) -> None:
        # Past `unique_for`, the key may be another job's by now.
        if body.unique and self.tx.get(body.unique, str) == job_id:
            self.tx.delete(body.unique)

    def revive(self, job_id: str, body: Body, *, reopen: bool) -> bool:
        """Take back a job's failure. False if an equal unique job is under way."""
        if body.unique and not body.debounce and not self._lock(job_id, body):
            return False
        self.reopen(body.parent if reopen else "")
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
                    batch.parent = ""  # It has had its answer, and that stands.
                batch.failed, batch.finished = batch.failed - 1, None
                self.tx.put(parent, batch)
                parent = batch.parent if reported_failure else ""
            else:
                return

    def abandon(self, body: Body) -> None:
        """A failed job is being deleted, so its chain can never go on."""
        parent = body.parent
        while parent:
            if parent.startswith(CHAIN) and (chain := self.tx.get(parent, ChainRecord)):
                self._drop_chain(parent, chain)
                parent = chain.parent
            elif parent.startswith(BATCH) and (batch := self.tx.get(parent, BatchRecord)):
                parent = batch.parent if _reported_failure(batch) else ""
            else:
                return

    def _start(self, steps: Sequence[Step], parent: str, batch: str) -> None:
        self.tx.load(
            step.body.unique for step in steps if type(step) is Message and step.body.unique
        )
        for step in steps:
            if isinstance(step, Message):
                self._start_job(step, parent, batch)
            elif isinstance(step, ChainPlan):
                self._start_chain(step, parent, batch)
            else:
                self._start_batch(step, parent, batch)

    def _start_job(self, message: Message, parent: str, batch: str) -> None:
        if parent or batch:
            message = replace(message, body=replace(message.body, parent=parent, batch=batch))
        if message.body.debounce:
            self.tx.put(message.body.unique, message.id)  # The ones before it will skip themselves.
        elif message.body.unique and not self._lock(message.id, message.body):
            self.duplicates.append(message)
            self._tell(parent, "done")
            return
        self.tx.push(message)

    def _lock(self, job_id: str, body: Body) -> bool:
        if self.tx.get(body.unique, str) not in (None, job_id):
            return False
        self.tx.put(body.unique, job_id, body.unique_for)
        return True

    def _start_chain(self, plan: ChainPlan, parent: str, batch: str) -> None:
        if not plan.steps:
            self._tell(parent, "done")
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

    def _tell(self, parent: str, result: Result) -> None:
        if parent:
            self._news.append((parent, result))

    def _spread_news(self) -> None:
        """A loop rather than recursion, since a long chain of duplicates ends in one go."""
        while self._news:
            key, result = self._news.popleft()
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
            steps = self.tx.get(step_key, list[Step]) or []
            self.tx.delete(step_key)
            self._start(steps, key, chain.batch)
            return
        if result == "failed":
            chain.failed = True  # Its steps stay, for a retry to go on with.
            self._fire(chain, "catch", "")
        else:
            self._drop_chain(key, chain)
        if result == "cancelled":
            self.tx.put(CANCELLED_CHAIN + key.removeprefix(CHAIN), True, _KEEP_CANCELLED)
        self._tell(chain.parent, result)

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
        self._tell(batch.parent, _result(batch))

    def _fire(self, flow: ChainRecord | BatchRecord, name: str, batch: str) -> None:
        if callback := getattr(flow, name):
            setattr(flow, name, None)
            # The steps of a flow would pass for members, and be cancelled with the batch.
            self._start([callback], "", batch if isinstance(callback, Message) else "")


def _result(batch: BatchRecord) -> Result:
    """What a finished batch is to the flow around it."""
    if batch.stopped:
        return "cancelled"
    if batch.allow_failures:
        return "done"
    return "failed" if batch.failed else "cancelled" if batch.cancelled else "done"


def _reported_failure(batch: BatchRecord) -> bool:
    return batch.finished is not None and _result(batch) == "failed"


def _step_key(chain_key: str, position: int) -> str:
    return f"step:{chain_key.removeprefix(CHAIN)}:{position}"
