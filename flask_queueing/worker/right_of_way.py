"""Getting SQLite's write lock from among a stream of jobs that each hold it.

The lock is unfair: it goes to the next job long before anyone who waits for it looks again. So work
that must not starve asks all workers to start no job until it is done.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..admin.requests import Requests
from ..drivers.base import Driver
from ..drivers.sql.link import StoreLocked
from ..format.presence import Hold

_HOLD_LASTS = 10  # seconds; this outlasts one wait for the lock, and ends if its worker dies
# If the locked file is not the queue's own, some jobs could run. They wait for this long at most.
_HOLD_OTHERS_FOR = 30


class RightOfWay:
    """Holds back all workers' claims for one chore. It does nothing where no store is SQLite."""

    def __init__(self, queue_store: Driver) -> None:
        self._queue_store = queue_store
        self._holds: list[tuple[Requests, str]] = []
        self._locked_out_since: float | None = None

    @contextmanager
    def taken(self, other_stores: Iterable[Driver] = ()) -> Iterator[None]:
        """If the block times out on a lock, the hold stays for the chore's next try."""
        stores = {self._queue_store}
        since = self._locked_out_since or time.monotonic()
        if time.monotonic() - since < _HOLD_OTHERS_FOR:
            stores.update(other_stores)
        places = [requests for requests in map(Requests, stores) if requests.can_wait]
        holds = [(requests, requests.add(Hold(time.time()))) for requests in places]
        self.give_up()
        self._holds = holds
        try:
            yield
        except StoreLocked:
            self._locked_out_since = since
            raise
        finally:
            if self._locked_out_since is None:
                self.give_up()

    def give_up(self) -> None:
        holds, self._holds, self._locked_out_since = self._holds, [], None
        for requests, name in holds:
            requests.remove(name)


def is_held(requests: Requests) -> bool:
    """Whether any worker has the right of way."""
    return remove_expired_holds(requests) > 0


def remove_expired_holds(requests: Requests) -> int:
    """Returns how many are left."""
    left = 0
    for name, request in requests.waiting().items():
        if not isinstance(request, Hold):
            continue
        if abs(time.time() - request.asked_at) < _HOLD_LASTS:
            left += 1
        else:
            requests.remove(name)
    return left
