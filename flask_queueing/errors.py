"""What Flask-Queueing raises. Each message names the cause and, where it can, the fix."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class QueueError(Exception):
    """The base of the errors below."""


class ConfigurationError(QueueError):
    """A setting, or the way the extension is wired into the app, is wrong."""


class DefinitionError(QueueError, TypeError):
    """A job, event or listener class has a mistake in it."""


class DispatchError(QueueError, ValueError):
    """A job was refused, and nothing was stored."""


class StoreUnavailable(QueueError):
    """The database or Redis did not take the call."""


class StoreUnreachable(StoreUnavailable):
    """No connection could be made, so the call certainly had no effect."""


class SchemaError(StoreUnavailable):
    """The queue's tables are missing, or belong to another version."""


class UnknownId(QueueError, LookupError):
    """No job, or more than one, answers to an id."""


class StepError(QueueError):
    """A durable step was used in a way that cannot work, or has passed a limit."""


class GatherFailed(QueueError):
    """A job of `step.gather` has failed for good, or was cancelled.

    `results` has each job's result in order, with None for those in `errors`. `errors` has the
    cause for each such position.
    """

    def __init__(
        self, message: str, results: list[Any] | None = None, errors: dict[int, str] | None = None
    ) -> None:
        super().__init__(message)
        self.results = results or []
        self.errors = errors or {}


class JobCancelled(QueueError):
    """The job that `handle.wait()` waits for was cancelled, or was never queued."""


# The rest end an attempt. They are what `failed()` and the signals receive.


class JobFailed(QueueError):
    """The job called `fail()`, or raised an error that this process cannot rebuild."""


class JobReleased(QueueError):
    """The job called `release()` on its last try."""


class JobTimedOut(QueueError):
    """The job outlasted its `timeout` and was killed."""


class WorkerLost(QueueError):
    """The process, or the whole worker, died while it ran the job."""


class DeadlinePassed(QueueError):
    """An attempt came up after the job's `retry_until`."""


class JobExpired(QueueError):
    """The job had not started by the time of its `expires`."""


class MissingModel(QueueError):
    """A model among the job's arguments has been deleted."""


class UnreadableJob(QueueError):
    """The payload is damaged, or is not something that a worker may run."""


class UnknownJob(UnreadableJob):
    """This code does not understand the payload, though another release may."""


def checked(kind: type[QueueError], subject: str, parse: Callable[[Any], T], value: object) -> T:
    """Parse a value, and turn a `ValueError` into a `kind` that says whose value it was."""
    try:
        return parse(value)
    except ValueError as error:
        raise kind(f"{subject} is wrong: {error}.") from None
