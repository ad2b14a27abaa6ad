"""What `dispatch` returns."""

import math
from typing import Any, Protocol

from ..support import units


class Tracker(Protocol):
    """Follows one dispatch from the caller's transaction into a store."""

    def state(self) -> str: ...

    def duplicate_of(self) -> str | None: ...

    def wait(self, timeout: float) -> Any: ...


class Handle:
    """A dispatched job, chain or batch."""

    __slots__ = ("_tracker", "connection", "id")

    def __init__(self, handle_id: str, connection: str, tracker: Tracker) -> None:
        self.id = handle_id
        self.connection = connection
        self._tracker = tracker

    @property
    def state(self) -> str:
        """Where it stands now.

        Before it is stored: "pending" (waits for a commit), "dropped" or "duplicate". After:
        "queued", "delayed", "running", "failed", "cancelled", "skipped" or "done". A job that
        has left the store is "unknown" if this handle last saw it over an hour ago.
        """
        return self._tracker.state()

    @property
    def duplicate_of(self) -> str | None:
        """If it was skipped as a duplicate: the id of the job that held its unique key."""
        return self._tracker.duplicate_of()

    def wait(self, timeout: units.Duration | None = None) -> Any:
        """Wait for it to end, and return the result of a job with `keep_for`.

        This raises the job's failure, `JobCancelled`, or `TimeoutError`. For a duplicate, it
        waits for the job that holds the key.
        """
        return self._tracker.wait(math.inf if timeout is None else units.seconds(timeout))

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
