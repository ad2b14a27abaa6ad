"""What `dispatch` returns."""

from .info import batch_state
from .ledger import BATCH, CANCELLED_CHAIN, CHAIN
from .plans import BatchRecord, ChainRecord
from .runtime import Runtime


class Handle:
    """A dispatched job, chain or batch."""

    __slots__ = ("_fate", "_outbox_key", "_runtime", "connection", "id")

    def __init__(self, runtime: Runtime, connection: str, handle_id: str) -> None:
        self.id = handle_id
        self.connection = connection
        self._runtime = runtime
        self._fate: str | None = "pending"  # None once the store is the one to ask
        self._outbox_key = ""

    @property
    def state(self) -> str:
        """Where it stands now.

        Before it is stored: "pending" (waits for a commit), "dropped" or "duplicate". After:
        "queued", "delayed", "running", "failed", "cancelled", or "done".
        """
        if self._fate:
            return self._fate
        if self._outbox_key and self._runtime.outbox.holds(self._outbox_key):
            return "queued"
        driver = self._runtime.driver(self.connection)
        if job := driver.jobs([self.id]).get(self.id):
            return job.state
        if batch := driver.get(BATCH + self.id, BatchRecord):
            return batch_state(batch)
        if chain := driver.get(CHAIN + self.id, ChainRecord):
            return "failed" if chain.failed else "running"
        return "cancelled" if driver.get(CANCELLED_CHAIN + self.id, bool) else "done"

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
