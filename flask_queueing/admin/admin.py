"""`Admin`: the one API under `queue.find`, the CLI and the dashboard."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from ..app.connections import Connection
from ..app.restoring import restore_result
from ..app.runtime import Runtime
from ..drivers.base import Transaction
from ..errors import UnknownId
from ..format.payload import Payload
from ..format.plans import BATCH, BatchRecord
from ..format.presence import CONTROL, WORKER, Control, WorkerInfo
from ..format.stored import State
from ..jobs.info import BatchInfo, JobInfo
from ..rules.flows import Flows
from ..rules.settling import FAILURE
from ..support.chunks import chunks
from .actions import JobActions, tell_running_attempt

T = TypeVar("T")

_CHUNK = 500


class Admin(JobActions):
    """Looks at the jobs, batches, queues and workers of one connection, and acts on them."""

    def __init__(self, runtime: Runtime, connection: Connection | str | None = None) -> None:
        """The default connection is `QUEUE_CONNECTION`."""
        if not isinstance(connection, Connection):
            connection = runtime.connections.get(connection)
        super().__init__(runtime, connection.driver)
        self.connection = connection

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

    def each(self, state: State, *, queue: str | None = None) -> Iterator[JobInfo]:
        for ids in chunks(self.ids(state, queue=queue), _CHUNK):
            yield from self.load(ids)

    def read_result(self, payload: Payload, result: str) -> Any:
        return restore_result(self.runtime, payload, result)

    def failure_groups(self) -> dict[str, int]:
        """How many failed jobs carry each label: "failed:<job>|<error>"."""
        return self.driver.labels(FAILURE)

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

        tell_running_attempt([batch_id])
        return self.driver.transact(work)

    def retry_batch(self, batch_id: str) -> int:
        return len(self.retry(self.failed_members(batch_id)))

    def failed_members(self, batch_id: str) -> list[str]:
        """Those of the batches inside it included."""

        @cache
        def inside(other: str | None) -> bool:
            batch = self.driver.get(BATCH + other, BatchRecord) if other else None
            return other == batch_id or bool(batch and batch.parent and inside(batch.batch))

        failed = self.each("failed")
        return [job.id for job in failed if job.is_batch_member and inside(job.batch_id)]

    # Pruning

    def prune_failed(self, age: float) -> int:
        return len(self.forget(self.ids("failed"), older_than=age))

    def prune_batches(self, age: float) -> int:
        """Delete the batches that finished more than `age` seconds ago."""

        def work(tx: Transaction, keys: list[str]) -> int:
            tx.load(keys)
            batches = {key: tx.get(key, BatchRecord) for key in keys}
            flows, deleted = Flows(tx), 0
            for key, batch in batches.items():
                if batch and batch.finished and batch.finished <= tx.now - age:
                    flows.delete_batch(key, batch)
                    deleted += 1
            return deleted

        keys = chunks(self.driver.scan(BATCH), _CHUNK)
        return sum(self.driver.transact(partial(work, keys=some)) for some in keys)

    def prune_once(self, age: float) -> int:
        tables = self.runtime.connections.app_tables
        return tables.prune_once(age) if tables else 0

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
        self._change_control(lambda control, now: control.paused.update(names))

    def resume(self, queues: Iterable[str] = ("*",)) -> None:
        names = set(map(str.lower, queues))

        def change(control: Control, now: float) -> None:
            control.paused = set() if "*" in names else control.paused - names

        self._change_control(change)

    def restart(self) -> None:
        """Have every worker that is up now exit after its current job."""
        self._change_control(lambda control, now: setattr(control, "restart", now))

    def workers(self) -> list[WorkerInfo]:
        """The workers that have been heard from within `QUEUE_RETRY_AFTER`."""
        known = self.driver.records(WORKER, WorkerInfo)
        since = self.driver.now() - self.runtime.settings.retry_after
        ours = [worker for worker in known.values() if not worker.dead and worker.seen > since]
        return ours + [worker for worker in self.driver.own_workers() if worker.id not in known]

    def _change_control(self, change: Callable[[Control, float], None]) -> None:
        def work(tx: Transaction) -> None:
            control = tx.get(CONTROL, Control) or Control()
            change(control, tx.now)
            tx.put(CONTROL, control)

        self.driver.transact(work)


def _only(typed: str, found: Sequence[T]) -> T:
    if len(found) > 1:
        raise UnknownId(f"More than one id starts with {typed.strip()!r}. Give more of it.")
    if not found:
        raise UnknownId(
            f"No job has the id {typed.strip()!r}. `flask queue failed` lists the failed ones."
        )
    return found[0]
