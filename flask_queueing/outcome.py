"""How an attempt ended, as plain data, and the exceptions that end one early."""

import sys
import traceback
from typing import Literal

from msgspec import Struct

from .errors import JobFailed, QueueError
from .message import Failure, Stored
from .plans import Step

Kind = Literal[
    "done",
    "skipped",  # dropped on purpose: by middleware, or for a missing model
    "retry",
    "failed",
    "cancelled",
    "waiting",  # for a lock, a limit, or a worker with newer code; costs no try
    "returned",  # never started, or interrupted through no fault of its own; costs no try
    "detached",  # a plain RQ job, whose ending RQ's own code has stored
]

_LONGEST_MESSAGE = 2_000
_LONGEST_TRACEBACK = 16_000


class Outcome(Struct, array_like=True, omit_defaults=True):
    kind: Kind
    started: float = 0
    seconds: float = 0
    failure: Failure | None = None
    delay: float | None = None  # None while waiting means until the lock is free
    line: str = ""  # where it waits, see `gates`
    passed: bool = False  # it got past whatever held it back last time
    solo: bool = False
    hook: bool = False  # `failed()` has to run
    keep_for: float | None = None
    result: str = ""
    progress: tuple[float, float] | None = None
    members: tuple[Step, ...] = ()  # to add to its batch


Ended = tuple[Stored, Outcome]


class Interrupt(BaseException):
    """Not an `Exception`, so that a job's own `except Exception` cannot swallow it."""


class Release(Interrupt):
    def __init__(self, delay: float) -> None:
        self.delay = delay


class Fail(Interrupt):
    def __init__(self, error: BaseException) -> None:
        self.error = error


class Wait(Interrupt):
    def __init__(self, line: str, delay: float | None = None) -> None:
        self.line = line
        self.delay = delay


def describe(error: BaseException, *, secret: bool = False) -> Failure:
    """With `secret`, leave out the messages, which may quote an encrypted job's arguments."""
    kind = type(error)
    if secret and (not isinstance(error, QueueError) or isinstance(error, JobFailed)):
        message = "(hidden, because the job is encrypted)"
    else:
        secret = secret and error.__context__ is not None
        message = traceback._safe_string(error, "exception")  # type: ignore[attr-defined]
    if secret:
        trace = "".join([*traceback.format_tb(error.__traceback__), kind.__name__])
    else:
        trace = "".join(traceback.format_exception(error))
    return Failure(
        kind.__qualname__,
        _storable(message, _LONGEST_MESSAGE),
        _storable(trace, _LONGEST_TRACEBACK),
        kind.__module__,
    )


def _storable(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def rebuild(failure: Failure) -> BaseException:
    """The nearest thing to an exception that was raised in another process."""
    kind = getattr(sys.modules.get(failure.module), failure.type, None)
    if isinstance(kind, type) and issubclass(kind, QueueError):
        return kind(failure.message)
    return JobFailed(str(failure))
