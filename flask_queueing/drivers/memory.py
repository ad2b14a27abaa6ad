"""A store in this process, for the `sync` connection and for fakes."""

import heapq
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ..format.payload import encode, rank_of
from ..format.presence import CONTROL
from ..format.stored import NewJob, State, StoredJob
from .base import (
    CLAIM_BYTES,
    ENDED,
    KEPT,
    Change,
    Driver,
    FairKeys,
    Move,
    Poll,
    Transaction,
)
from .lines import owed_turns
from .memory_lines import MemoryLines

T = TypeVar("T")


class MemoryDriver(Driver):
    """Keeps jobs and records in dictionaries. Its clock can be put forward to skip delays."""

    address = "this process's memory"

    def __init__(self, on_push: Callable[[NewJob], None] | None = None) -> None:
        self.skipped = 0.0  # seconds that the clock has been put forward
        self._on_push = on_push
        self._lock = threading.RLock()
        self._records: dict[str, tuple[bytes, float | None]] = {}
        self._jobs: dict[str, StoredJob] = {}  # a job that waits is "queued" here, due or not
        self._labels: dict[str, str] = {}
        self._waiting: defaultdict[str, MemoryLines] = defaultdict(MemoryLines)

    def clock(self) -> float:
        return time.time() + self.skipped

    def now(self) -> float:
        return self.clock()

    def transact(self, work: Callable[[Transaction], T]) -> T:
        with self._lock:
            tx = Transaction(self)
            result = work(tx)
            self._apply(tx.close())
            return result

    def push(self, jobs: Sequence[NewJob]) -> None:
        with self._lock:
            for job in jobs:
                if job.id not in self._jobs:
                    state: State = "running" if job.token else "queued"
                    due = self.now() + job.delay
                    self._store(
                        StoredJob(
                            job.id,
                            job.queue,
                            bytes(job.payload),
                            b"",
                            job.token,
                            due,
                            state,
                            job.title,
                        )
                    )
                    if self._on_push:
                        self._on_push(job)

    def poll(self) -> Poll:
        with self._lock:
            waits = {queue: lines.first_due - self.now() for queue, lines in self._waiting.items()}
            return Poll(waits, self.read([CONTROL]).get(CONTROL))

    def claim(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        claimed: list[StoredJob] = []
        size = 0
        with self._lock:
            lines = self._lines(queue)
            while len(claimed) < limit and (job_id := lines.take_turn()):
                job = self._jobs[job_id]
                claimed.append(self._store(replace(job, state="running", token=token)))
                if (size := size + len(job.payload)) >= CLAIM_BYTES:
                    break
        return claimed

    def claimed(self) -> dict[str, str]:
        return {job.id: job.token for job in self._all() if job.token}

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        now = self.now()
        with self._lock:
            found = {key: self._records[key] for key in keys if key in self._records}
        return {key: raw for key, (raw, expires) in found.items() if not expires or expires > now}

    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        with self._lock:
            keys = sorted((key for key in self._records if key.startswith(prefix)), reverse=reverse)
        return dict(list(self.read(keys).items())[offset:][:limit])

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        now, found = self.now(), {}
        with self._lock:
            for job in filter(None, map(self._jobs.get, ids)):
                if job.state == "queued" and job.due > now:
                    found[job.id] = replace(job, state="delayed")
                elif job.state not in KEPT or job.due > now:
                    found[job.id] = job
        return found

    def match(self, prefix: str, limit: int) -> list[str]:
        return [job.id for job in self._all() if job.id.startswith(prefix)][:limit]

    def counts(self) -> dict[str, dict[State, int]]:
        counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
        for job in self._all():
            counts[job.queue][job.state] += 1
        return {queue: dict(states) for queue, states in counts.items()}

    def fair_keys(self, limit: int) -> dict[str, FairKeys]:
        sizes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for job in self._all():
            if job.state == "queued" and (key := rank_of(job.payload)[1]):
                sizes[job.queue][key] += 1
        return {
            queue: FairKeys(dict(keys.most_common(limit)), len(keys))
            for queue, keys in sizes.items()
        }

    def labels(self, prefix: str) -> dict[str, int]:
        with self._lock:
            return dict(Counter(name for name in self._labels.values() if name.startswith(prefix)))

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
        jobs = [
            job
            for job in self._all()
            if job.state == state
            and queue in (None, job.queue)
            and label in (None, self._labels.get(job.id))
        ]
        if state in ENDED:
            jobs.sort(key=lambda job: (job.due, job.id), reverse=True)
        elif state == "queued":
            with self._lock:
                ids = [i for name in sorted(self._waiting) for i in self._lines(name).in_order()]
            by_id = {job.id: job for job in jobs}
            jobs = [by_id[job_id] for job_id in ids if job_id in by_id]
        else:
            jobs.sort(key=lambda job: (job.queue, job.due, job.id))
        window = [job.id for job in jobs[offset : offset + limit]]
        return window, len(window)

    def purge(self) -> bool:
        with self._lock:
            self._records = {key: self._records[key] for key in self.read(list(self._records))}
            self._jobs = {job_id: self._jobs[job_id] for job_id in self.jobs(list(self._jobs))}
        return False

    def _all(self) -> Iterator[StoredJob]:
        with self._lock:
            return iter(self.jobs(list(self._jobs)).values())

    def _lines(self, queue: str) -> MemoryLines:
        lines = self._waiting.get(queue, MemoryLines())
        lines.advance_to(self.now())
        return lines

    def _store(self, job: StoredJob, label: str = "") -> StoredJob:
        self._take_out(job.id)
        self._jobs[job.id] = job
        if label:
            self._labels[job.id] = label
        if job.state == "queued":
            self._waiting[job.queue].add(job)
        return job

    def _take_out(self, job_id: str) -> None:
        """Take a job out of its line, and from under its label."""
        self._labels.pop(job_id, None)
        if (job := self._jobs.get(job_id)) and job.state == "queued":
            self._waiting[job.queue].remove(job)
            if not self._waiting[job.queue]:
                del self._waiting[job.queue]

    def _apply(self, change: Change) -> None:
        now = self.now()
        for key, record in change.records.items():
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record[0], None if record[1] is None else now + record[1]
        for move in [*(Move(job, None) for job in change.finished), *change.moves]:
            if (job := self._jobs.get(move.job.id)) and job.token == move.job.token:
                self._move(job, move, now)
        for queue, turns in owed_turns(change.moves).items():
            lines = self._lines(queue)
            for line, _ in reversed(turns):
                lines.put_first(line)
        self.push(list(change.pushes.values()))
        for label, count in change.wakes:
            held = (job_id for job_id, name in self._labels.items() if name == label)
            for job_id in heapq.nsmallest(count, held):
                self._store(replace(self._jobs[job_id], due=now))

    def _move(self, job: StoredJob, move: Move, now: float) -> None:
        if move.state is None:
            self._take_out(job.id)
            del self._jobs[job.id]
            return
        moved = replace(
            job,
            state="queued" if move.state == "delayed" else move.state,
            token=job.token if move.state == "running" else "",
            due=job.due if move.front else now + move.delay,
            raw_status=encode(move.status) if move.status else job.raw_status,
        )
        self._store(moved, move.label)
