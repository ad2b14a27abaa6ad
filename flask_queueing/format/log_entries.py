"""The entries of a job's commit log. `rules.commit_log` says what the log is for."""

from typing import Literal

from msgspec import Struct

from .outcomes import Committable
from .stored import NewJob

StepKind = Literal["run", "sleep", "wait_for", "gather", "each"]


class Committed(Struct, omit_defaults=True, kw_only=True):
    """An entry that an attempt adds in the transaction that holds its writes."""

    token: str = ""
    number: int = 0  # its place among the job's entries, over all of the app's databases
    at: float = 0
    copies: int = 1  # the number of databases that the commit wrote to


class Receipt(Committed, tag="receipt"):
    """An attempt made its final commit, and this is the outcome to settle."""

    outcome: Committable
    follows: float = 0  # when the attempt before it started, which tells two attempts apart


class StepBegan(Committed, tag="began"):
    """A step that sleeps or waits has been reached."""

    name: str
    kind: StepKind
    until: float | None = None
    about: str = ""  # what it waits for, in words


class LoopCursor(Committed, tag="cursor"):
    """A `step.each` has got this far."""

    name: str
    cursor: str
    rows: int


class StepFinished(Committed, tag="finished"):
    """A step is done, and returns `result` from now on."""

    name: str
    kind: StepKind
    result: str = ""
    seconds: float = 0
    undo: NewJob | None = None
    awaited: bool = False  # Its function gave a coroutine.
    rows: int = 0  # that a loop went through
    event_id: str = ""
    errors: dict[int, str] = {}  # of gathered jobs, by their position
    unsuccessful: bool = False  # A wait has timed out, or a gathered job has failed.


class StepRaised(Committed, tag="raised"):
    """A step has raised, and the job has gone on. Later passes get `error` again."""

    name: str
    error: str


class ErrorsDropped(Committed, tag="dropped"):
    """The errors of these steps have ended an attempt after all, so the steps are to run again."""

    names: list[str]


class Rewound(Committed, tag="rewound"):
    """The job has failed and been retried by hand, so these steps are to be done again."""

    names: list[str]
    failure: float  # when the attempt that failed started


class Revoked(Struct, tag="revoked"):
    """A claim has been taken away, so the attempt that ran under it may commit no more."""

    token: str


class Closed(Struct, tag="closed"):
    """The job is gone. This holds a place in its log against an attempt that may still run."""


Checkpoint = StepBegan | LoopCursor | StepFinished | StepRaised | ErrorsDropped | Rewound
LogEntry = Receipt | Checkpoint | Revoked | Closed
