"""Reading from a job's stack where it is, and whether an exception may land there."""

from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

# An exception below any of these could lose what they have just stored, or leave it half done.
_BOOKKEEPING = (
    "flask_queueing.app.transaction",
    "flask_queueing.attempts.committing",
    "flask_queueing.attempts.interrupting",
    "flask_queueing.drivers",
    "flask_queueing.rules",
    "flask_queueing.steps.passes",
    "flask_queueing.worker.journal",
    "importlib._bootstrap",
)
# The next jobs need these intact. An exception may pass through them, but must not start there.
_SHARED_MACHINERY = ("asyncio", "flask_queueing.attempts", "gevent", "logging", "sqlalchemy.pool")
_OUTERMOST = ("flask_queueing.attempts.attempt", "flask_queueing.attempts.group")


def outwards(frame: FrameType | None) -> list[FrameType]:
    """A frame and its callers, as far as the attempt's own."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = None if _module_of(frame) in _OUTERMOST else frame.f_back
    return frames


def awaiting(coroutine: Any) -> list[FrameType]:
    """The frames of a suspended coroutine and of those that it awaits, innermost first."""
    return list(_inwards(coroutine))[::-1]


def is_in_bookkeeping(frames: list[FrameType]) -> bool:
    return any(_module_of(frame).startswith(_BOOKKEEPING) for frame in frames)


def is_in_a_store(frames: list[FrameType]) -> bool:
    return any(_module_of(frame).startswith("flask_queueing.drivers") for frame in frames)


def is_shared_machinery(frame: FrameType) -> bool:
    module = f"{_module_of(frame)}."
    return any(module.startswith(f"{package}.") for package in _SHARED_MACHINERY)


def as_traceback(frames: list[FrameType]) -> TracebackType | None:
    traceback = None
    for frame in frames:
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
    return traceback


def _inwards(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
