"""The contract between the core and a store.

A store holds two things: jobs, and records. A record is a small JSON value under a key, with an
optional expiry. Locks, limits, batches, schedules, workers and metrics are all records, changed
in the same `Transaction` as the jobs that they concern, so each rule is written once.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from ..format.failures import Failure
from ..format.payload import encode
from ..format.presence import WorkerInfo
from ..format.status import JobStatus
from ..format.stored import NewJob, State, StoredJob

T = TypeVar("T")

ENDED: tuple[State, ...] = ("failed", "done", "cancelled")
KEPT: tuple[State, ...] = ("done", "cancelled")

CLAIM_BYTES = 2_000_000  # A claim takes no further job once its payloads come to this.


@dataclass(slots=True)
class Move:
    """A job's next state. It applies only if the job still has the token that it was read with."""

    job: StoredJob
    state: State | None  # None deletes the job. "running" only rewrites its status.
    status: JobStatus | None = None  # None leaves it as it is.
    delay: float = 0  # until it is due or, once done or cancelled, until it is dropped
    label: str = ""  # This files it under a name for `wake`, `labels` and `browse`.
    front: bool = False  # A queued job takes its old place again, and gets its turn back.


@dataclass(slots=True)
class Change:
    """All that a transaction writes, in the order in which it is applied."""

    records: dict[str, tuple[bytes, float | None] | None] = field(default_factory=dict)
    finished: list[StoredJob] = field(default_factory=list)  # claimed jobs to delete in bulk
    moves: list[Move] = field(default_factory=list)
    pushes: dict[str, NewJob] = field(default_factory=dict)
    wakes: list[tuple[str, int]] = field(default_factory=list)


class Reader(Protocol):
    """Reads whose results the driver keeps true until the transaction's change is applied."""

    def now(self) -> float: ...
    def read(self, keys: Collection[str]) -> dict[str, bytes]: ...
    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]: ...


class Transaction:
    """Reads from a store, and collects a `Change`. It sees its own changes to records."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._raw: dict[str, bytes | None] = {}
        self._values: dict[str, Any] = {}
        self._written: dict[str, float | None] = {}
        self.change = Change()

    @cached_property
    def now(self) -> float:
        """The store's clock."""
        return self._reader.now()

    def load(self, keys: Iterable[str]) -> None:
        """Fetch records in one go. Taking their locks in one order also avoids deadlocks."""
        if missing := sorted({k for k in keys if k not in self._raw and k not in self._values}):
            found = self._reader.read(missing)
            self._raw.update((key, found.get(key)) for key in missing)

    def get(self, key: str, kind: type[T]) -> T | None:
        if key not in self._values:
            self.load([key])
            raw = self._raw[key]
            self._values[key] = None if raw is None else msgspec.json.decode(raw, type=kind)
        value: T | None = self._values[key]
        return value

    def put(self, key: str, value: object, ttl: float | None = None) -> None:
        self._values[key] = value
        self._written[key] = ttl

    def delete(self, *keys: str) -> None:
        for key in keys:
            self.put(key, None)

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        """The jobs as they were before this transaction."""
        return self._reader.jobs(ids) if ids else {}

    def push(self, job: NewJob) -> None:
        self.change.pushes[job.id] = job

    def move(self, move: Move) -> None:
        self.change.moves.append(move)

    def wake(self, label: str, count: int) -> None:
        """Make the oldest `count` delayed jobs with this label due now."""
        self.change.wakes.append((label, count))

    def close(self) -> Change:
        for key, ttl in self._written.items():
            value = self._values[key]
            self.change.records[key] = None if value is None else (encode(value), ttl)
        return self.change


class Poll(NamedTuple):
    """What is due, and what operators have asked for."""

    waits: dict[str, float]  # per queue, seconds until its next job is due; negative if overdue
    control: bytes | None
    suspended: bool = False


class FairKeys(msgspec.Struct):
    """Which fair keys hold a queue's due jobs."""

    largest: dict[str, int]  # how many jobs each has, most first
    count: int  # how many keys there are in all


class Risk(NamedTuple):
    """Something about a store's server that could lose jobs."""

    check: str
    problem: str
    fix: str


class Driver(ABC):
    """A store for jobs and records.

    Every method may be called from several threads. It raises `StoreUnavailable` in an outage, and
    a plain `QueueError` if the store would refuse the same call again.
    """

    address: str  # for people; never holds a password

    @abstractmethod
    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` and apply its change, atomically. After a conflict, `work` runs again."""

    @abstractmethod
    def push(self, jobs: Sequence[NewJob]) -> None:
        """Store jobs with no transaction to read in. An id that is stored already is left alone."""

    @abstractmethod
    def poll(self) -> Poll:
        """What a worker needs in order to choose a queue, or to know how long to sleep."""

    @abstractmethod
    def claim(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        """Mark the queue's next due jobs as running under `token`. `lines.py` gives the order."""

    @abstractmethod
    def claimed(self) -> dict[str, str]:
        """The id and the token of every job that one of our workers holds."""

    @abstractmethod
    def now(self) -> float:
        """The store's clock."""

    @abstractmethod
    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        """The records that exist under these keys."""

    @abstractmethod
    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        """The records whose keys start with `prefix`, in the order of their keys."""

    @abstractmethod
    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        """The jobs that exist under these ids."""

    @abstractmethod
    def match(self, prefix: str, limit: int) -> list[str]:
        """Ids that start with `prefix`."""

    @abstractmethod
    def counts(self) -> dict[str, dict[State, int]]:
        """Per queue, how many jobs are in each state."""

    @abstractmethod
    def fair_keys(self, limit: int) -> dict[str, FairKeys]:
        """The `limit` largest keys of each queue that has any. It can take as long as `counts`."""

    @abstractmethod
    def labels(self, prefix: str) -> dict[str, int]:
        """How many jobs carry each label that starts with `prefix`."""

    @abstractmethod
    def browse(
        self,
        state: State,
        offset: int,
        limit: int,
        *,
        queue: str | None = None,
        label: str | None = None,
        mark: tuple[int, str] | None = None,
    ) -> tuple[list[str], int]:
        """Look at a window of the jobs in a state; return the ids that fit, and the window's size.

        The size is larger than the ids only under a label in Redis, which has to read each job of
        the window to learn its queue, and whether one of RQ's tools has moved it.
        Jobs that are still to end come queue by queue, next first; the others, latest first.
        Under a label, they are in the order of their ids.
        `mark` is a position before the window and the id there, for a store that skips slowly.
        """

    def glance(self, ids: Collection[str]) -> dict[str, tuple[str, float]]:
        """The title and the `due` of each job that exists. A store can leave the payloads out."""
        return {job.id: (job.title, job.due) for job in self.jobs(ids).values()}

    def counts_quickly(self) -> bool:
        """Whether `counts` would take no more than some milliseconds now."""
        return True

    @abstractmethod
    def purge(self) -> bool:
        """Drop a bounded number of expired records and kept jobs. True if there may be more."""

    def listen(self, wake: Callable[[str], None], stop: threading.Event) -> None:
        """Call `wake` whenever a job may have arrived, until `stop`. A hint on top of polling.

        It gets "" or, from a store that also hints at each change of `CONTROL`, the job's queue.
        """
        stop.wait()

    # A store may have workers and tools of its own, as Redis has RQ's.

    def announce(self, worker: WorkerInfo, ttl: float) -> None:  # noqa: B027
        """Show one of our workers to the store's own tools."""

    def retire(self, worker_id: str) -> None:  # noqa: B027
        """Undo `announce`."""

    def own_workers(self) -> list[WorkerInfo]:
        return []

    def own_failure(self, job_id: str) -> Failure | None:
        """Why one of the store's own workers failed a job."""
        return None

    def risks(self) -> list[Risk]:
        return []

    def clock(self) -> float:
        """This process's clock. It runs ahead only where a test skips the waits."""
        return time.time()

    def close(self) -> None:  # noqa: B027
        """Give back connections."""

    def add_record(self, key: str, value: object, ttl: float | None = None) -> bool:
        """Store a record, unless its key is taken. True if it was stored."""

        def work(tx: Transaction) -> bool:
            if is_free := tx.get(key, msgspec.Raw) is None:
                tx.put(key, value, ttl)
            return is_free

        return self.transact(work)

    def get(self, key: str, kind: type[T]) -> T | None:
        raw = self.read([key]).get(key)
        return None if raw is None else msgspec.json.decode(raw, type=kind)

    def records(
        self,
        prefix: str,
        kind: type[T],
        limit: int | None = None,
        offset: int = 0,
        *,
        reverse: bool = False,
    ) -> dict[str, T]:
        """Like `scan`, decoded, and with the prefix taken off the keys."""
        return {
            key.removeprefix(prefix): msgspec.json.decode(raw, type=kind)
            for key, raw in self.scan(prefix, limit, offset, reverse=reverse).items()
        }
