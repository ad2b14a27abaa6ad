"""Snapshots of jobs and batches, as `queue.find`, the CLI and the dashboard show them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Protocol

from ..drivers.base import KEPT, Driver
from ..errors import QueueError
from ..format.failures import Failure
from ..format.payload import Payload
from ..format.plans import BatchRecord
from ..format.presence import WORKER, WorkerInfo
from ..format.readable import arguments_of, split_title
from ..format.status import HistoryEntry
from ..format.stored import StoredJob
from ..format.tokens import worker_of


class Administrator(Protocol):
    """What a snapshot needs in order to look further or to act. `Admin` provides it."""

    driver: Driver

    def read_result(self, payload: Payload, result: str) -> Any: ...

    def cancel(self, ids: Iterable[str]) -> list[str]: ...

    def retry(self, ids: Iterable[str]) -> list[str]: ...

    def run_now(self, ids: Iterable[str]) -> list[str]: ...

    def cancel_batch(self, batch_id: str) -> bool: ...

    def retry_batch(self, batch_id: str) -> int: ...


class JobInfo:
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
        """When a queued or delayed job could, or can, start."""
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
    def batch_id(self) -> str | None:
        return self._payload.batch or None

    @property
    def is_batch_member(self) -> bool:
        """A batch's callback has a `batch_id` too, but is no member."""
        return bool(self._payload.batch and self._payload.parent)

    @property
    def worker(self) -> str | None:
        return worker_of(self._stored.token) or None

    @property
    def error(self) -> str | None:
        return str(self._failure) if self._failure else None

    @property
    def traceback(self) -> str | None:
        return self._failure.traceback if self._failure else None

    @cached_property
    def progress(self) -> tuple[float, float] | None:
        """The last `(done, total)` that the job reported."""
        if self.worker is None:
            return self._status.progress
        worker = self._admin.driver.get(WORKER + self.worker, WorkerInfo)
        running = worker.jobs if worker else []
        return next((job.progress for job in running if job.id == self.id), None)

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

    def run_now(self) -> bool:
        """Skip the rest of its delay. False if it is not delayed."""
        return bool(self._admin.run_now([self.id]))

    def __repr__(self) -> str:
        return f"<{self.name} {self.id} {self.state}{f': {self.error}' if self.error else ''}>"

    @property
    def _moment(self) -> datetime:
        return datetime.fromtimestamp(self._stored.due, UTC)

    @cached_property
    def _failure(self) -> Failure | None:
        failed_by_rq = self.state == "failed" and not self._status.failed
        if failed_by_rq and (failure := self._admin.driver.own_failure(self.id)):
            return failure
        return self.history[-1].failure if self.history else None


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

    def retry_failed(self) -> int:
        """Queue the failed members again, and return how many."""
        return self._admin.retry_batch(self.id)
