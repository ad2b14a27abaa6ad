"""`Admin`: the one API under `queue.find`, the CLI and the dashboard."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from ..app.connections import Connection
from ..app.logs import read_log
from ..app.restoring import restore_result
from ..app.runtime import Runtime
from ..drivers.base import Transaction
from ..errors import UnknownId
from ..format.payload import Payload
from ..format.plans import BATCH, CANCELLED_CHAIN, CHAIN, BatchRecord, ChainRecord
from ..format.stored import State, StoredJob
from ..jobs.info import BatchInfo, BatchMember, ChainInfo, JobInfo, StepInfo
from ..rules.batch_members import HALTED, Sweep, members_prefix
from ..rules.flows import Flows
from ..rules.settling import FAILURE
from ..support.chunks import chunks
from .actions import JobActions, tell_running_attempt
from .members import Members, waiting_jobs_in
from .timeline import timeline

T = TypeVar("T")

_CHUNK = 500


class Admin(JobActions):
    """Looks at the jobs, batches, queues and workers of one connection, and acts on them."""

    def __init__(self, runtime: Runtime, connection: Connection | str | None = None) -> None:
        """The default connection is `QUEUE_CONNECTION`."""
        if not isinstance(connection, Connection):
            connection = runtime.connections.get(connection)
        super().__init__(runtime, connection)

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
        """Like `resolve`, for chains and batches too."""
        jobs, start = self._jobs_like(typed, states), typed.strip().lower()
        ends = self.driver.records(BATCH + start, BatchRecord, 2) if start.isalnum() else {}
        batches = [BatchInfo.of(self, start + end, batch) for end, batch in ends.items()]
        chains = self.driver.scan(CHAIN + start, 2) if start.isalnum() else {}
        jobs += filter(None, (self.find_chain(key.removeprefix(CHAIN)) for key in chains))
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
        return restore_result(self.runtime, payload.job, result)

    def read_steps(self, job: StoredJob, running: str) -> list[StepInfo]:
        return timeline(read_log(self.runtime, self.connection, job.id).steps, job, running)

    def failure_groups(self) -> dict[str, int]:
        """How many failed jobs carry each label: "failed:<job>|<error>"."""
        return self.driver.labels(FAILURE)

    # Chains

    def find_chain(self, chain_id: str) -> ChainInfo | None:
        """A chain that is under way or has failed, or that was cancelled within the last hour."""
        chain_id = chain_id.strip().lower()
        if not chain_id.isalnum():
            return None
        if chain := self.driver.get(CHAIN + chain_id, ChainRecord):
            return ChainInfo(self, chain_id, chain, self.find(chain.current))
        if self.driver.get(CANCELLED_CHAIN + chain_id, bool):
            return ChainInfo(self, chain_id, None, None)
        return None

    def cancel_chain(self, chain_id: str) -> bool:
        """No later step will start, and the current one is cancelled."""
        chain = self.driver.transact(lambda tx: Flows(tx).cancel_chain(chain_id))
        if chain and chain.current:
            # The current step is one of these three, and the other calls find nothing.
            self.cancel([chain.current])
            self.cancel_batch(chain.current)
            self.cancel_chain(chain.current)
        return chain is not None

    def retry_chain(self, chain_id: str) -> bool:
        """Queue the step that has failed again."""
        chain = self.driver.get(CHAIN + chain_id, ChainRecord)
        if chain is None or not (chain.failed and chain.current):
            return False
        step = chain.current
        return bool(self.retry([step]) or self.retry_chain(step) or self.retry_batch(step))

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
        """The members that wait are cancelled now, and those that run will finish."""

        def work(tx: Transaction) -> bool:
            batch = tx.get(BATCH + batch_id, BatchRecord)
            if batch is None or batch.finished is not None:
                return False
            batch.stopped = True
            tx.put(BATCH + batch_id, batch)
            tx.put(HALTED + batch_id, Sweep())  # for the running members that will begin to wait
            return True

        tell_running_attempt([batch_id])
        if not self.driver.transact(work):
            return False
        # A chain goes on past a batch that allows failures, so one round can queue more members.
        while self.cancel_waiting(job.id for job in waiting_jobs_in(self.driver, [batch_id])):
            continue
        return True

    def retry_batch(self, batch_id: str) -> int:
        return len(self.retry(self.failed_members(batch_id)))

    def members(self, batch_id: str, state: str | None) -> list[BatchMember]:
        members = Members(self.driver, batch_id).all()
        return [member for member in members if state in (None, member.state)]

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

        def work(tx: Transaction, keys: list[str]) -> list[str]:
            tx.load(keys)
            flows, deleted = Flows(tx), []
            for key in keys:
                batch = tx.get(key, BatchRecord)
                if batch and batch.finished and batch.finished <= tx.now - age:
                    flows.delete_batch(key, batch)
                    tx.delete(*self.driver.scan(members_prefix(key.removeprefix(BATCH))))
                    deleted.append(key)
            return deleted

        keys = chunks(self.driver.scan(BATCH), _CHUNK)
        return sum(len(self.driver.transact(partial(work, keys=some))) for some in keys)

    def prune_once(self, age: float) -> int:
        tables = self.runtime.connections.app_tables
        return tables.prune_once(age) if tables else 0

    # Queues

    def sizes(self, states: Collection[State], typed: Collection[str] = ()) -> dict[str, int]:
        """The queues that have jobs in these states, with how many. `typed` picks, in any case."""
        wanted = set(map(str.lower, typed))
        return {
            queue: size
            for queue, counts in sorted(self.driver.counts().items())
            if (size := sum(counts.get(state, 0) for state in states))
            and (not wanted or queue.lower() in wanted)
        }


def _only(typed: str, found: Sequence[T]) -> T:
    if len(found) > 1:
        raise UnknownId(f"More than one id starts with {typed.strip()!r}. Give more of it.")
    if not found:
        raise UnknownId(
            f"No job has the id {typed.strip()!r}. `flask queue failed` lists the failed ones."
        )
    return found[0]
