"""What `dispatch` returns."""

from typing import Protocol


class Tracker(Protocol):
    """Follows one dispatch from the caller's transaction into a store."""

    def state(self) -> str: ...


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

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
