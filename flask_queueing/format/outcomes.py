"""How an attempt ended. Each kind of ending is a class, and `kind` is the word that users see."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from .failures import Failure
from .notices import InCircuit
from .plans import Plan
from .status import Pause
from .stored import NewJob, StoredJob


class Done(Struct, tag=True, array_like=True):
    """The job ran and committed."""

    kind: ClassVar[str] = "done"
    keep_for: float | None = None
    result: str = ""
    members: tuple[Plan, ...] = ()  # the jobs that it adds to its batch
    failure: Failure | None = None  # why its result could not be kept


class Skipped(Struct, tag=True, array_like=True):
    """The job was dropped on purpose: by middleware, by `debounce`, or for a missing model."""

    kind: ClassVar[str] = "skipped"
    keep_for: float | None = None


class Retry(Struct, tag=True, array_like=True):
    """The attempt used a try, and another follows. After `release()` there is no failure."""

    kind: ClassVar[str] = "retry"
    delay: float
    failure: Failure | None = None


class Snoozed(Struct, tag=True, array_like=True):
    """The job has committed, and asks to run again later. It uses no try."""

    kind: ClassVar[str] = "snoozed"
    delay: float


class Failed(Struct, tag=True, array_like=True):
    """The job has failed for good."""

    kind: ClassVar[str] = "failed"
    failure: Failure
    has_hook: bool = False  # Its `failed()` has to run.


class HookRaised(Struct, tag=True, array_like=True):
    """A call of `failed()` went wrong. It is not tried again."""

    kind: ClassVar[str] = "failed"
    failure: Failure


class Cancelled(Struct, tag=True, array_like=True):
    """Someone cancelled the job, or the batch that it is in, or it has expired."""

    kind: ClassVar[str] = "cancelled"
    failure: Failure | None = None  # why it was not run, unless someone asked for that
    had_started: bool = False  # An attempt was stopped, and belongs in the job's history.


class Blocked(Struct, tag=True, array_like=True):
    """A lock or a limit holds the job back. It uses no try."""

    kind: ClassVar[str] = "waiting"
    wait_list: str
    delay: float | None = None  # None means that it waits until another job wakes it.
    behind_others: bool = False  # There may be room, but other jobs have waited for it longer.


class Postponed(Struct, tag=True, array_like=True):
    """A store or the app's database was away before `handle` began. It uses no try."""

    kind: ClassVar[str] = "waiting"
    delay: float
    failure: Failure | None = None


class NotUnderstood(Struct, tag=True, array_like=True):
    """This code cannot read the job, and leaves it to a worker with newer code. It uses no try."""

    kind: ClassVar[str] = "waiting"
    delay: float
    failure: Failure


class Suspended(Struct, tag=True, array_like=True):
    """A durable step sleeps or waits. It uses no try."""

    kind: ClassVar[str] = "waiting"
    pause: Pause
    latest_event: str | None = None  # with the awaited key, as the job has seen it
    gathered: tuple[NewJob, ...] = ()  # the jobs to start


class Returned(Struct, tag=True, array_like=True):
    """The job never started, or was stopped through no fault of its own. It uses no try."""

    kind: ClassVar[str] = "returned"
    solo: bool = False  # From now on, it must be claimed alone.
    largest_group: int = 0  # Its bulk group was split, and the next may have only so many jobs.


class Undecided(Struct, tag=True, array_like=True):
    """The attempt was killed. Only a process that knows the job's class can say what follows."""

    kind: ClassVar[str] = "returned"
    failure: Failure


class EndedByRq(Struct, tag=True, array_like=True):
    """A plain RQ job ran, and RQ's own code has stored its ending."""

    failure: Failure | None = None

    @property
    def kind(self) -> str:
        return "failed" if self.failure else "done"


Waiting = Blocked | Postponed | NotUnderstood
Committable = Done | Skipped | Retry | Snoozed | Failed  # An attempt's final commit ends in one.
Final = Done | Skipped | Failed | HookRaised | Cancelled | EndedByRq
Outcome = Final | Retry | Snoozed | Waiting | Suspended | Returned | Undecided


class LogSummary(Struct, array_like=True):
    """What an attempt has seen of its job's commit log."""

    size: int
    is_plain: bool  # It can be deleted without a look at it.
    has_steps: bool = False
    made_progress: bool = False  # This attempt has reached a checkpoint.
    undos: tuple[NewJob, ...] = ()  # latest first, if the job has failed or been cancelled


class Ending(Struct, array_like=True):
    """An outcome, with what was observed during its attempt."""

    outcome: Outcome
    started: float = 0  # Zero means that nobody saw the attempt start.
    seconds: float = 0
    progress: tuple[float, float] | None = None
    took_its_turn: bool = False  # It got past the lock or the limit that it had waited for.
    log: LogSummary | None = None
    locks: Sequence[str] = ()  # the keys of those that are released as it is settled
    circuits: tuple[InCircuit, ...] = ()  # those that a killed attempt could not tell
    progress_message: str = ""

    @property
    def kind(self) -> str:
        return self.outcome.kind

    @property
    def failure(self) -> Failure | None:
        return getattr(self.outcome, "failure", None)

    @property
    def went_wrong(self) -> bool:
        return self.failure is not None and not isinstance(self.outcome, Done | Cancelled)


Ended = tuple[StoredJob, Ending]
RETURNED = Ending(Returned())
