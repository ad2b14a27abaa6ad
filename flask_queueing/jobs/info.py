"""Snapshots of jobs and batches, as `queue.find`, the CLI and the dashboard show them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, Protocol, get_args

from msgspec import Raw

from ..drivers.base import KEPT, Driver
from ..errors import QueueError
from ..format.failures import Failure
from ..format.payload import FORMAT, Payload, encode
from ..format.plans import BatchRecord, ChainRecord
from ..format.presence import ShownJob, WorkerInfo
from ..format.readable import arguments_of, split_title
from ..format.status import HistoryEntry, MayHaveFailed
from ..format.stored import State, StoredJob
from ..format.tokens import worker_of
from ..support.text import duration, plural


@dataclass(frozen=True)
class StepInfo:
    """One durable step of a job."""

    name: str
    kind: str  # the call that made it: "run", "sleep", "wait_for", "gather" or "each"
    # "finished", "running", "sleeping", "waiting", "timed out", "failed", "interrupted" or
    # "undo queued"
    state: str
    at: datetime | None  # when it finished or, if it has not, when it last committed
    until: datetime | None = None  # the end of its sleep, or the timeout of its wait
    waiting_for: str = ""
    seconds: float | None = None  # how long its function ran
    rows: int | None = None  # how far a loop has got

    @property
    def details(self) -> str:
        """All but `until`, in words."""
        if self.rows is not None:
            return plural(self.rows, "item")
        if self.seconds is not None:
            return f"took {duration(self.seconds)}"
        return f"for {self.waiting_for}" if self.waiting_for else ""


class BatchMember(NamedTuple):
    """A job of a batch, or a chain or a batch inside it."""

    id: str
    title: str
    state: str


class Administrator(Protocol):
    """What a snapshot needs in order to look further or to act. `Admin` provides it."""

    driver: Driver

    def find_worker(self, worker_id: str) -> WorkerInfo | None: ...

    def read_result(self, payload: Payload, result: str) -> Any: ...

    def read_steps(self, job: StoredJob, running: str) -> list[StepInfo]: ...

    def members(self, batch_id: str, state: str | None) -> list[BatchMember]: ...

    def cancel_chain(self, chain_id: str) -> bool: ...

    def retry_chain(self, chain_id: str) -> bool: ...

    def cancel(self, ids: Iterable[str]) -> list[str]: ...

    def retry(self, ids: Iterable[str]) -> list[str]: ...

    def run_now(self, ids: Iterable[str], *, end_waits: bool = False) -> list[str]: ...

    def cancel_batch(self, batch_id: str) -> bool: ...

    def retry_batch(self, batch_id: str) -> int: ...


class JobInfo(MayHaveFailed):
    """A job as it was when it was looked up."""

    def __init__(self, admin: Administrator, stored: StoredJob) -> None:
        self._admin = admin
        self._stored = stored
        self._payload: Payload = stored.read_payload()
        self._status = stored.read_status()
        self.id: str = stored.id
        self.name: str = self._payload.name
        self.queue: str = stored.queue
        self.state: str = stored.shown_state
        self.title: str = stored.title  # the name and the models: "SendInvoice Order:42"
        self.history: tuple[HistoryEntry, ...] = self._status.history
        self.attempts: int = self._status.attempts
        if stored.state == "running":
            self.attempts += 1

    @property
    def due_at(self) -> datetime | None:
        """When a queued or delayed job could, or can, start. None for a wait with no limit."""
        pause = self._status.pause
        if self.state == "delayed" and pause and pause.until is None:
            return None
        return self._moment if self.state in ("queued", "delayed") else None

    @property
    def failed_at(self) -> datetime | None:
        return self._moment if self.state == "failed" else None

    @property
    def kept_until(self) -> datetime | None:
        """When a finished or cancelled job is dropped."""
        return self._moment if self._stored.state in KEPT else None

    @property
    def models(self) -> str:
        """The models among its arguments: "Order:42 User:7"."""
        return split_title(self.title)[1]

    @property
    def held(self) -> bool:
        """Whether it waits for a lock or a limit."""
        return self.state == "delayed" and bool(self._status.waited_for)

    @property
    def waits_for(self) -> str | None:
        """While a durable step holds it back: "sleep", "event", "gather" or "undo"."""
        pause = self._status.pause
        return pause.kind if pause and self.state == "delayed" else None

    @cached_property
    def steps(self) -> list[StepInfo]:
        """Its durable steps so far, in order."""
        if not (self._stored.raw_status or self.state == "running") or self._payload.foreign:
            return []
        return self._admin.read_steps(self._stored, self._shown.step if self._shown else "")

    @property
    def batch_id(self) -> str | None:
        return self._payload.batch or None

    @property
    def is_batch_member(self) -> bool:
        """A batch's callback has a `batch_id` too, but is no member."""
        return bool(self._payload.batch and self._payload.parent)

    @property
    def worker(self) -> str | None:
        return worker_of(self._stored.token) or None

    @cached_property
    def progress(self) -> tuple[float, float] | None:
        """The last `(done, total)` that the job reported."""
        if self.worker is None:
            return self._status.progress
        return self._shown.progress if self._shown else None

    @property
    def progress_message(self) -> str:
        if self.worker is None:
            return self._status.progress_message
        return self._shown.progress_message if self._shown else ""

    @property
    def priority(self) -> int:
        return self._payload.extras.priority if self._payload.extras else 0

    @property
    def fair_key(self) -> str | None:
        extras = self._payload.extras
        return extras.fair_key if extras and extras.fair_key else None

    @cached_property
    def result(self) -> Any:
        """What `handle` returned, for a job with `keep_for`. It raises if that was not stored."""
        if self.state == "done" and self.error:
            raise QueueError(f"The job's result was not kept. {self.error}")
        result = self._status.result
        return self._admin.read_result(self._payload, result) if result else None

    @property
    def arguments(self) -> str:
        """The stored arguments, as text. No model is loaded, and nothing is decrypted."""
        if self._payload.encrypted:
            return "(encrypted)"
        if self._payload.foreign:
            return "(a plain RQ job)"
        if not self._payload.job:
            return self._stored.payload.decode(errors="backslashreplace")
        return arguments_of(self._payload)

    def cancel(self) -> bool:
        """Stop it, waiting or running. False if it has ended."""
        return bool(self._admin.cancel([self.id]))

    def retry(self) -> bool:
        """Queue it again with fresh limits. False if it is not failed, or is a duplicate now."""
        return bool(self._admin.retry([self.id]))

    def end_wait(self) -> bool:
        """Let its `step.wait_for` time out now. False if it is at none with a timeout."""
        can_time_out = self.waits_for == "event" and self.steps[-1].until is not None
        return can_time_out and bool(self._admin.run_now([self.id], end_waits=True))

    def run_now(self) -> bool:
        """Skip the rest of its delay or its sleep. False if it has neither."""
        return bool(self._admin.run_now([self.id]))

    def __repr__(self) -> str:
        return f"<{self.name} {self.id} {self.state}{f': {self.error}' if self.error else ''}>"

    @cached_property
    def _shown(self) -> ShownJob | None:
        """What its worker says about it, while it runs."""
        worker = self._admin.find_worker(self.worker) if self.worker else None
        return next((job for job in worker.jobs if job.id == self.id), None) if worker else None

    @property
    def _moment(self) -> datetime:
        return datetime.fromtimestamp(self._stored.due, UTC)

    @cached_property
    def failure(self) -> Failure | None:
        failed_by_rq = self.state == "failed" and not self._status.failed
        if failed_by_rq and (failure := self._admin.driver.own_failure(self.id)):
            return failure
        return self.history[-1].failure if self.history else None


class ChainInfo(JobInfo):
    """A chain as it was when it was looked up. Its error is that of its `current` job."""

    def __init__(
        self, admin: Administrator, chain_id: str, chain: ChainRecord | None, job: JobInfo | None
    ) -> None:
        """A chain that has no record was cancelled."""
        state: State = "cancelled"
        if chain:
            state = "failed" if chain.failed else "running"
        payload = encode(Payload(FORMAT, "Chain", Raw(b"{}")))
        queue, due = (job.queue, job._stored.due) if job else ("", time.time())  # noqa: SLF001
        super().__init__(admin, StoredJob(chain_id, queue, payload, b"", "", due, state, "Chain"))
        self.current = job  # the step that is under way or has failed, if that is a single job
        self.progress = (chain.position, chain.length) if chain else None
        self.history, self.attempts = (job.history, job.attempts) if job else ((), 0)
        self.steps = []

    def cancel(self) -> bool:
        """Stop its current step, and drop the later ones. False if it has ended or failed."""
        return self._admin.cancel_chain(self.id)

    def retry(self) -> bool:
        """Queue its failed step again."""
        return self._admin.retry_chain(self.id)

    def run_now(self) -> bool:
        return self.current is not None and self.current.run_now()


@dataclass(frozen=True)
class BatchInfo:
    """A batch as it was when it was looked up."""

    id: str
    name: str
    state: str  # running, done, failed or cancelled
    total: int
    pending: int
    done: int
    failed: int
    cancelled: int
    created_at: datetime
    finished_at: datetime | None
    _admin: Administrator = field(repr=False, compare=False)

    @classmethod
    def of(cls, admin: Administrator, batch_id: str, batch: BatchRecord) -> "BatchInfo":
        counts = batch.total, batch.pending, batch.done, batch.failed, batch.cancelled
        created = datetime.fromtimestamp(batch.created, UTC)
        finished = datetime.fromtimestamp(batch.finished, UTC) if batch.finished else None
        return cls(batch_id, batch.name, batch.state, *counts, created, finished, admin)

    @property
    def progress(self) -> float:
        """The share of members that have ended, from 0 to 1."""
        return 1 - self.pending / self.total if self.total else 1

    def cancel(self) -> bool:
        """Cancel the members that have not started. False if the batch has finished."""
        return self._admin.cancel_batch(self.id)

    def members(self, state: str | None = None) -> list[BatchMember]:
        """Its members in order, or those in one state, such as "failed" or "done"."""
        wanted = None if state is None else state.strip().lower()
        if wanted not in (None, "skipped", *get_args(State)):
            raise ValueError(f"{state!r} is not a state; use one of {', '.join(get_args(State))}.")
        return self._admin.members(self.id, wanted)

    def retry_failed(self) -> int:
        """Queue the failed members again, and return how many."""
        return self._admin.retry_batch(self.id)
