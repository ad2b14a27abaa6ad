"""Which queue to claim from, and how much."""

import time
from itertools import count

from ..drivers.base import Poll
from ..format.outcomes import RETURNED, Ended, Returned
from ..format.presence import Control
from ..format.stored import StoredJob

_WORK_PER_CLAIM = 0.008  # seconds
_MOST = 500
_FLOOD = 100  # jobs in one claim
_POLL_LASTS = 0.03  # seconds
_POLL_LASTS_IN_A_FLOOD = 0.15


class Claims:
    """Chooses the queue and the size of a worker's next claim, from polls and past jobs."""

    def __init__(self, queues: list[str]) -> None:
        self.size = 1
        self._priority = [name.lower() for name in queues]
        self._last_turn: dict[str, int] = {}
        self._turns = count(1)
        self._ready: list[str] = []  # at the last poll, and still to have their turn
        self._round: list[str] = []  # all that were ready then
        self._polled = 0.0
        self._flooded = False
        self._hints: set[str] = set()
        self._idle_under: Control | None = None  # as of the last poll, if that found no job

    def waits(self, poll: Poll, control: Control) -> dict[str, float]:
        """The queues that this worker may take from, and how long until each has a job."""
        allowed = () if poll.suspended else poll.waits.items()
        waits = {queue: wait for queue, wait in allowed if self._serves(queue, control)}
        self._ready = self._round = [queue for queue, wait in waits.items() if wait <= 0]
        self._idle_under, self._polled = None if self._ready else control, time.monotonic()
        return waits

    def hint(self, queue: str) -> None:
        self._hints.add(queue)

    def shortcut(self) -> tuple[str, int] | None:
        """A queue to claim from that needs no poll first, and how many jobs to ask for."""
        hints, self._hints = list(self._hints), set()
        control, self._idle_under = self._idle_under, None
        if control and len(hints) == 1 and hints[0] and self._serves(hints[0], control):
            return hints[0], 1  # All queues were empty, and only this one has got a job since.
        # A poll reads every queue, so a fresh one serves for its round or, in a flood, for several.
        lasts = _POLL_LASTS_IN_A_FLOOD if self._flooded else _POLL_LASTS
        if self._priority or time.monotonic() - self._polled > lasts:
            return None
        ready = self._ready or (self._round if self._flooded else [])
        return (self.choose(ready), self.size) if ready else None

    def choose(self, ready: list[str]) -> str:
        """In the order of `--queue`; without it, the one whose turn was longest ago."""
        if self._priority:
            return min(ready, key=lambda queue: self._priority.index(queue.lower()))
        queue = min(ready, key=lambda queue: self._last_turn.get(queue, 0))
        self._last_turn[queue] = next(self._turns)
        self._ready = [other for other in self._ready if other != queue]
        return queue

    def learn(self, ended: list[Ended]) -> None:
        """Grow the claims while jobs are tiny, and shrink them as soon as they are not."""
        times = [end.seconds for _, end in ended if not isinstance(end.outcome, Returned)]
        fitting = int(_WORK_PER_CLAIM * len(times) / (sum(times) or 1e-9))
        limit = 4 * max(len(times), self.size // 4) if len(times) == len(ended) else len(times)
        self._flooded = len(ended) == len(times) >= _FLOOD
        self.size = max(1, min(fitting, limit, _MOST))

    def split_off_solo(self, jobs: list[StoredJob]) -> tuple[list[StoredJob], list[Ended]]:
        """A job that may have killed a worker runs alone. Returns what runs and what goes back."""
        for position, job in enumerate(jobs):
            if job.raw_status and job.read_status().solo:
                self.size, keep = 1, max(position, 1)
                return jobs[:keep], [(other, RETURNED) for other in jobs[keep:]]
        return jobs, []

    def _serves(self, queue: str, control: Control) -> bool:
        return not control.pauses(queue) and (not self._priority or queue.lower() in self._priority)
