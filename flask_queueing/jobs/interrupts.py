"""The exceptions that end an attempt early."""

from ..errors import JobTimedOut
from ..format.outcomes import Outcome


class Interrupt(BaseException):
    """This is not an `Exception`, so that a job's own `except Exception` cannot swallow it."""


class Release(Interrupt):
    """Commit, and try again after `delay`."""

    def __init__(self, delay: float) -> None:
        self.delay = delay


class Snooze(Release):
    """A release that uses no try. `hold` is the digest of a rate limit's key."""

    def __init__(self, delay: float, hold: str | None) -> None:
        super().__init__(delay)
        self.hold = hold


class Fail(Interrupt):
    """Roll back, and fail for good with `error`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class TimeIsUp(Interrupt):
    """The job has reached its timeout. `error` is what `failed()` and the signals get to see."""

    def __init__(self, error: JobTimedOut) -> None:
        self.error = error


class Stop(Interrupt):
    """End the attempt with this outcome, and commit nothing more."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Wait(Stop):
    """The job cannot start yet, and goes back without using a try."""


class NeedsToRunAlone(Interrupt):
    """A job of a bulk group does something that would harm the others. Its text says what."""

    def __init__(self, reason: str, *, applies_to_all: bool = False) -> None:
        super().__init__(reason)
        self.applies_to_all = applies_to_all  # The other jobs of its class will do the same.
