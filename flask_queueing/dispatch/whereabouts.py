"""What a handle knows about its dispatch, and how it finds out more."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..admin.admin import Admin
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..attempts.inline import InlineWorker
from ..errors import JobCancelled, JobFailed, QueueError, UnknownId
from ..format.failures import rebuild
from ..rules.departures import REMEMBERED_FOR, holder_of_duplicate, state_in_store
from ..support.ids import time_of
from .outbox import Outbox

_UNDER_WAY = ("queued", "delayed", "running")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.2  # seconds between the looks of `wait`


@dataclass(slots=True)
class Whereabouts:
    """Where one dispatch is. Its handle reads its state from here."""

    runtime: Runtime
    id: str
    connection: Connection
    known_state: str | None = "pending"  # None while the store is the one to ask
    outbox_key: str = ""
    holder: str | None = None  # the job that had its unique key
    send_held: Callable[[], None] | None = None  # set while it is held
    _last_seen: float = 0  # when it was last known to be in the store

    def state(self) -> str:
        if self.send_held:
            self.send_held()
        if self.known_state:
            return self.known_state
        asked_at, last_seen = time.time(), self._last_seen or time_of(self.id)
        if self.outbox_key and Outbox(self.connection).holds(self.outbox_key):
            state: str | None = "queued"
        else:
            state = state_in_store(self.connection.driver, self.id)
        if state is not None:
            self._last_seen = asked_at if state in _UNDER_WAY else last_seen
            return state
        if asked_at - last_seen > REMEMBERED_FOR:
            return "unknown"  # If it was cancelled or deleted, the store has forgotten that by now.
        self.known_state = "done"
        return "done"

    def duplicate_of(self) -> str | None:
        if self.state() == "duplicate" and self.holder is None:
            self.holder = holder_of_duplicate(self.connection.driver, self.id)
        return self.holder

    def wait(self, timeout: float) -> Any:
        give_up_at, pause = time.monotonic() + timeout, _FIRST_PAUSE
        if not self.connection.is_durable and self.state() in _UNDER_WAY:
            InlineWorker(self.runtime, self.connection).drain()  # No other process will run it.
            give_up_at = 0
        while (state := self.state()) in _UNDER_WAY:
            if (left := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError(f"The job {self.id} is still {state}.")
            time.sleep(min(pause, left))
            pause = min(pause * 1.3, _LONGEST_PAUSE)
        if holder := self.duplicate_of():
            other = Whereabouts(self.runtime, holder, self.connection, None, _last_seen=time.time())
            return other.wait(max(give_up_at - time.monotonic(), 0))
        return self._result(state)

    def _result(self, state: str) -> Any:
        if state == "pending":
            raise QueueError("The job waits for its transaction. Commit before wait().")
        if state == "unknown":
            raise UnknownId(f"The job {self.id} has left the store, and how it ended is forgotten.")
        admin = Admin(self.runtime, self.connection)
        found = admin.find(self.id) or admin.find_chain(self.id)
        if state in ("dropped", "cancelled"):
            why = f" {found.error}" if found and found.error else ""
            raise JobCancelled(f"The job {self.id} was {state}.{why}")
        if state == "failed":
            raise (
                rebuild(found.failure)
                if found and found.failure
                else JobFailed(f"{self.id} has failed.")
            )
        return found.result if found else None
