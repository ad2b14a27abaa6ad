"""What has happened to a job so far. It is stored beside the payload, and rewritten as it goes."""

from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .failures import Failure


class MayHaveFailed:
    """Gives a class that has a `failure` its `error` and its `traceback`."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def failure(self) -> Failure | None: ...

    @property
    def error(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def traceback(self) -> str | None:
        return self.failure.traceback if self.failure else None


class HistoryEntry(Struct, MayHaveFailed, omit_defaults=True):
    """One attempt that has ended."""

    number: int
    started: float
    seconds: float
    outcome: str
    failure: Failure | None = None


class Pause(Struct, omit_defaults=True, frozen=True):
    """What a job with durable steps waits for."""

    kind: Literal["sleep", "event", "gather", "undo"]
    step: str = ""
    until: float | None = None  # by the store's clock
    key: str = ""  # the record whose change will wake the job
    cut_short: bool = False  # Someone has asked for it to end now.


class JobStatus(Struct, omit_defaults=True, frozen=True):
    """A job's attempts, and what the next one has to know about them."""

    attempts: int = 0
    history: tuple[HistoryEntry, ...] = ()
    first_started: float | None = None
    failed: bool = False  # It failed for good, and its flows have been told.
    revived: bool = False  # It was retried by hand, so its original deadline no longer counts.
    solo: bool = False  # It shared a claim when a whole worker died, and now runs alone.
    largest_group: int = 0  # set once its bulk group has been split
    waited_for: str = ""  # the wait list that it was last on
    unknown_since: float | None = None  # when a worker first found that it lacks the job's class
    progress: tuple[float, float] | None = None
    progress_message: str = ""
    result: str = ""
    has_log: bool = False  # An earlier attempt has left entries in its commit log.
    killed_by: Failure | None = None  # It ended the last attempt, and has not cost a try yet.
    pause: Pause | None = None

    def after_checkpoint(self) -> "JobStatus":
        """Each checkpoint starts the job's tries afresh."""
        return replace(self, attempts=0, first_started=None, killed_by=None)

    def afresh(self) -> "JobStatus":
        """The status of a failed job that is retried by hand."""
        return JobStatus(history=self.history, revived=True, has_log=self.has_log)


NO_STATUS = JobStatus()
_decode = msgspec.json.Decoder(JobStatus).decode


def decode_status(data: bytes) -> JobStatus:
    """A damaged status reads as that of a new job."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, ValueError):
        return NO_STATUS
