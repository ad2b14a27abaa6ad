"""An exception as text that can be stored, and back."""

import sys
import traceback

from msgspec import Struct

from ..errors import JobFailed, QueueError

_LONGEST_MESSAGE = 2_000
_LONGEST_TRACEBACK = 16_000


class Failure(Struct, omit_defaults=True):
    """An exception as text."""

    type: str
    message: str
    traceback: str = ""
    module: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def describe(error: BaseException, *, secret: bool = False) -> Failure:
    """With `secret`, leave out the messages, which may quote an encrypted job's arguments."""
    kind = type(error)
    # Our own messages quote no argument, except for the reason that a job gives to `fail()`.
    has_our_message = isinstance(error, QueueError) and not isinstance(error, JobFailed)
    if secret and not has_our_message:
        message = "(hidden, because the job is encrypted)"
    else:
        message = _message_of(error)
    if secret and not (has_our_message and error.__context__ is None):
        trace = "".join([*traceback.format_tb(error.__traceback__), kind.__name__])
    else:
        trace = "".join(traceback.format_exception(error))
    return Failure(
        kind.__qualname__,
        _storable(message, _LONGEST_MESSAGE),
        _storable(trace, _LONGEST_TRACEBACK),
        kind.__module__,
    )


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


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
