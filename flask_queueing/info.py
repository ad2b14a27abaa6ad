"""Jobs and batches, as `queue.find`, the CLI and the dashboard show them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .compose import restore_result
from .drivers.base import KEPT
from .message import Attempt, Body, Failure, State, Stored
from .plans import BatchRecord
from .presence import WORKER, WorkerInfo, worker_of
from .readable import arguments_of, split_title

if TYPE_CHECKING:
    from .admin import Admin


class JobInfo:
    """A job as it was when it was looked up."""

    def __init__(self, admin: "Admin", stored: Stored) -> None:
        self._admin = admin
        self._stored = stored
        self._body: Body = stored.read_body()
        self._notes = stored.read_notes()
        self.id: str = stored.id
        self.name: str = self._body.name
        self.queue: str = stored.queue
        self.state: State = stored.state
        self.title: str = stored.title  # the name and the models: "SendInvoice Order:42"
        self.history: tuple[Attempt, ...] = self._notes.history
        self.attempts: int = self._notes.attempts + (stored.state == "running")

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
        return self._moment if self.state in KEPT else None

    @property
    def models(self) -> str:
        """The models among its arguments: "Order:42 User:7"."""
        return split_title(self.title)[1]

    @property
    def held(self) -> bool:
        """Whether it waits for a lock or a limit."""
        return self.state == "delayed" and bool(self._notes.waited_for)

    @property
    def batch_id(self) -> str | None:
        return self._body.batch or None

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
            return self._notes.progress
        worker = self._admin.driver.get(WORKER + self.worker, WorkerInfo)
        return (
            next((job.progress for job in worker.jobs if job.id == self.id), None)
            if worker
            else None
        )

    @cached_property
    def result(self) -> Any:
        """What `handle` returned, for a job with `keep_for`."""
        result = self._notes.result
        return restore_result(self._admin.runtime, self._body, result) if result else None

    @property
    def arguments(self) -> str:
        """The stored arguments, as text. No model is loaded, and nothing is decrypted."""
        if self._body.encrypted or self._body.foreign:
            return "(encrypted)" if self._body.encrypted else "(a plain RQ job)"
        if not self._body.job:
            return self._stored.payload.decode(errors="backslashreplace")
        return arguments_of(self._body)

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
        if (
            self.state == "failed"
            and not self._notes.failed
            and (failure := self._admin.driver.own_failure(self.id))
        ):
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
    _admin: "Admin" = field(repr=False, compare=False)

    @classmethod
    def of(cls, admin: "Admin", batch_id: str, batch: BatchRecord) -> "BatchInfo":
        counts = batch.total, batch.pending, batch.done, batch.failed, batch.cancelled
        created = datetime.fromtimestamp(batch.created, UTC)
        finished = datetime.fromtimestamp(batch.finished, UTC) if batch.finished else None
        return cls(batch_id, batch.name, batch_state(batch), *counts, created, finished, admin)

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


def batch_state(batch: BatchRecord) -> str:
    if batch.stopped:
        return "cancelled"
    if batch.finished is None:
        return "running"
    return "failed" if batch.failed else "cancelled" if batch.cancelled else "done"
