"""Looking at a queue and acting on it: the one API under the CLI and the dashboard."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from . import gates, signals
from .batching import chunks
from .drivers.base import CONTROL, Driver, Move, Transaction
from .enqueue import report
from .errors import UnknownId
from .info import BatchInfo, JobInfo
from .ledger import BATCH
from .message import Body, State, Stored
from .outcome import Outcome
from .plans import BatchRecord
from .presence import CANCEL, WORKER, Control, WorkerInfo, change_control
from .runtime import Runtime
from .settle import FAILURE, Settlement

T = TypeVar("T")

_CHUNK = 500
WAITING: tuple[State, ...] = ("queued", "delayed")

Action = Callable[[Settlement, Stored, Body], bool]


class Admin:
    def __init__(self, runtime: Runtime, driver: Driver) -> None:
        self.runtime = runtime
        self.driver = driver

    # Jobs

    def find(self, job_id: str) -> JobInfo | None:
        return next(iter(self.load([job_id.strip()])), None) if job_id.isprintable() else None

    def load(self, ids: Sequence[str]) -> list[JobInfo]:
        found = self.driver.jobs(ids) if ids else {}
        return [JobInfo(self, found[job_id]) for job_id in ids if job_id in found]

    def resolve(self, typed: str, states: Collection[State] = ()) -> JobInfo:
        """The job that an id, or the start of one, stands for. One in `states` wins a tie."""
        return _only(typed, self._jobs_like(typed, states))

    def resolve_any(self, typed: str, states: Collection[State]) -> JobInfo | BatchInfo:
        """Like `resolve`, for batches too."""
        jobs, start = self._jobs_like(typed, states), typed.strip().lower()
        ends = self.driver.records(BATCH + start, BatchRecord, 2) if start.isalnum() else {}
        batches = [BatchInfo.of(self, start + end, batch) for end, batch in ends.items()]
        found: list[JobInfo | BatchInfo] = [*jobs, *batches]
        return _only(typed, found)

    def _jobs_like(self, typed: str, states: Collection[State]) -> list[JobInfo]:
        typed = typed.strip()
        if not (typed and typed.isprintable()):
            return []
        if job := self.find(typed) or self.find(typed.lower()):
            return [job]
        jobs = self.load(self.driver.match(typed.lower(), _CHUNK if states else 2))
        preferred = [job for job in jobs if job.state in states]
        return preferred if preferred and len(jobs) < _CHUNK else jobs

    def ids(self, state: State, *, queue: str | None = None, label: str | None = None) -> list[str]:
        """All ids in a state, so that acting on them cannot chase jobs that come back to it."""
        return self.driver.browse(state, 0, 2**31 - 1, queue=queue, label=label)[0]

    def each(self, state: State, *, queue: str | None = None) -> Iterator[JobInfo]:
        for ids in chunks(self.ids(state, queue=queue), _CHUNK):
            yield from self.load(ids)

    def failure_groups(self) -> dict[str, int]:
        """How many failed jobs carry each label: "failed:<job>|<error>"."""
        return self.driver.labels(FAILURE)

    def retry(self, ids: Iterable[str]) -> list[str]:
        """Queue failed jobs again. Like the actions below, it returns the ids that it acted on."""

        def retry(settlement: Settlement, job: Stored, body: Body) -> bool:
            notes = job.read_notes()
            # A job that RQ failed by itself was never counted as failed by its flows.
            if not settlement.ledger.revive(job.id, body, reopen=notes.failed):
                return False
            settlement.tx.move(Move(job, "queued", notes.afresh()))
            return True

        return self._act(sorted(ids), ("failed",), retry)  # Ids sort in the order of dispatch.

    def forget(self, ids: Iterable[str], *, older_than: float = 0) -> list[str]:
        """Delete failed jobs."""

        def forget(settlement: Settlement, job: Stored, body: Body) -> bool:
            if older_than and job.due > settlement.tx.now - older_than:
                return False
            if not job.read_notes().failed:
                settlement.ledger.end(job.id, body, "failed")
            settlement.ledger.abandon(body)
            settlement.tx.move(Move(job, None))
            return True

        return self._act(ids, ("failed",), forget)

    def run_now(self, ids: Iterable[str]) -> list[str]:
        def hurry(settlement: Settlement, job: Stored, body: Body) -> bool:
            settlement.tx.move(Move(job, "queued"))
            return True

        return self._act(ids, ("delayed",), hurry)

    def cancel(self, ids: Iterable[str]) -> list[str]:
        """A waiting job is cancelled now. A running one is killed within a heartbeat."""
        cancelled: dict[str, signals.JobRef] = {}

        def cancel(settlement: Settlement, job: Stored, body: Body) -> bool:
            cancelled.pop(job.id, None)
            if job.state == "running":
                settlement.tx.put(CANCEL + job.id, True)
                return bool(job.token)
            settlement.apply(job, body, Outcome("cancelled"))
            cancelled[job.id] = signals.JobRef(job.id, body.name, job.queue)
            return True

        acted = self._act(ids, (*WAITING, "running"), cancel)
        for job_id in cancelled.keys() & acted:
            signals.emit(signals.job_cancelled, self.runtime.app, job=cancelled[job_id])
        return acted

    def clear(self, queue: str | None = None) -> int:
        """Delete the jobs that wait. To their locks and flows, it is as if they were cancelled."""

        def clear(settlement: Settlement, job: Stored, body: Body) -> bool:
            if waited_for := job.read_notes().waited_for:
                gates.leave(settlement.tx, waited_for)
            settlement.tx.move(Move(job, None))
            settlement.ledger.end(job.id, body, "cancelled")
            return True

        ids = [job_id for state in WAITING for job_id in self.ids(state, queue=queue)]
        return len(self._act(ids, WAITING, clear))

    def _act(self, ids: Iterable[str], states: tuple[State, ...], action: Action) -> list[str]:
        def work(tx: Transaction, some: list[str]) -> tuple[list[str], list[Any]]:
            settlement, found = Settlement(tx, self.driver.clock()), tx.jobs(some)
            jobs = [
                (found[i], found[i].read_body())
                for i in some
                if i in found and found[i].state in states
            ]
            settlement.ledger.prepare(body for _, body in jobs)
            acted = [job.id for job, body in jobs if action(settlement, job, body)]
            return acted, settlement.ledger.duplicates

        total = []
        for some in chunks(dict.fromkeys(ids), _CHUNK):
            acted, duplicates = self.driver.transact(partial(work, some=some))
            report(self.runtime.app, (), duplicates)
            total += acted
        return total

    # Batches

    def find_batch(self, batch_id: str) -> BatchInfo | None:
        batch_id = batch_id.strip().lower()
        batch = self.driver.get(BATCH + batch_id, BatchRecord) if batch_id.isalnum() else None
        return BatchInfo.of(self, batch_id, batch) if batch else None

    def batches(self, limit: int | None = None, offset: int = 0) -> list[BatchInfo]:
        """Latest first."""
        records = self.driver.records(BATCH, BatchRecord, limit, offset, reverse=True)
        return [BatchInfo.of(self, batch_id, batch) for batch_id, batch in records.items()]

    def cancel_batch(self, batch_id: str) -> bool:
        def work(tx: Transaction) -> bool:
            batch = tx.get(BATCH + batch_id, BatchRecord)
            if batch is None or batch.finished is not None:
                return False
            batch.stopped = True
            tx.put(BATCH + batch_id, batch)
            return True

        return self.driver.transact(work)

    def retry_batch(self, batch_id: str) -> int:
        return len(self.retry(self.failed_members(batch_id)))

    def failed_members(self, batch_id: str) -> list[str]:
        """Those of the batches inside it included."""

        @cache
        def inside(other: str) -> bool:
            batch = self.driver.get(BATCH + other, BatchRecord) if other else None
            return other == batch_id or bool(batch and batch.parent and inside(batch.batch))

        failed = self.each("failed")
        return [job.id for job in failed if job._body.parent and inside(job._body.batch)]

    # Pruning

    def prune_failed(self, age: float) -> int:
        return len(self.forget(self.ids("failed"), older_than=age))

    def prune_batches(self, age: float) -> int:
        """Delete the batches that finished more than `age` seconds ago."""

        def work(tx: Transaction, keys: list[str]) -> int:
            tx.load(keys)
            batches = {key: tx.get(key, BatchRecord) for key in keys}
            old = [
                key for key, b in batches.items() if b and b.finished and b.finished <= tx.now - age
            ]
            tx.delete(*old)
            return len(old)

        keys = chunks(self.driver.scan(BATCH), _CHUNK)
        return sum(self.driver.transact(partial(work, keys=some)) for some in keys)

    def prune_once(self, age: float) -> int:
        return self.runtime.sql.prune_once(age) if self.runtime.db is not None else 0

    # Queues and workers

    def sizes(self, states: Collection[State], typed: Collection[str] = ()) -> dict[str, int]:
        """The queues that have jobs in these states, with how many. `typed` picks, in any case."""
        wanted = set(map(str.lower, typed))
        return {
            queue: size
            for queue, counts in sorted(self.driver.counts().items())
            if (size := sum(counts.get(state, 0) for state in states))
            and (not wanted or queue.lower() in wanted)
        }

    def control(self) -> Control:
        return self.driver.get(CONTROL, Control) or Control()

    def pause(self, queues: Iterable[str] = ("*",)) -> None:
        names = set(map(str.lower, queues))
        change_control(self.driver, lambda control, now: control.paused.update(names))

    def resume(self, queues: Iterable[str] = ("*",)) -> None:
        names = set(map(str.lower, queues))

        def change(control: Control, now: float) -> None:
            control.paused = set() if "*" in names else control.paused - names

        change_control(self.driver, change)

    def restart(self) -> None:
        """Have every worker that is up now exit after its current job."""
        change_control(self.driver, lambda control, now: setattr(control, "restart", now))

    def workers(self) -> list[WorkerInfo]:
        """The workers that have been heard from within `QUEUE_RETRY_AFTER`."""
        known = self.driver.records(WORKER, WorkerInfo)
        since = self.driver.now() - self.runtime.settings.retry_after
        ours = [worker for worker in known.values() if not worker.dead and worker.seen > since]
        return ours + [worker for worker in self.driver.own_workers() if worker.id not in known]


def _only(typed: str, found: Sequence[T]) -> T:
    if len(found) > 1:
        raise UnknownId(f"More than one id starts with {typed.strip()!r}. Give more of it.")
    if not found:
        raise UnknownId(
            f"No job has the id {typed.strip()!r}. `flask queue failed` lists the failed ones."
        )
    return found[0]
