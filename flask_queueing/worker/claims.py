"""Which queue to claim from, and how much."""

import math
import time
from collections.abc import Callable

from ..attempts.grouping import largest_group
from ..drivers.base import Poll
from ..format.outcomes import Ended, Returned
from ..format.presence import Control
from ..format.stored import StoredJob
from .turns import Priorities, Turns

_WORK_PER_CLAIM = 0.015  # seconds
# Jobs of under 12 ms get more, or claiming and settling would be a good part of their cost.
_WORK_PER_CLAIM_OF_QUICK_JOBS, _QUICK = 0.04, 0.012
_AHEAD_FROM = 3  # jobs in one claim
_MOST = 1000
_GROWTH = 8  # from one claim to the next
_FLOOD = 100  # jobs in one claim
_POLL_LASTS = 0.03  # seconds
_POLL_LASTS_IN_A_FLOOD = 0.15
_POLL_LASTS_PER_QUEUE = 0.0002  # A poll reads every queue, so with many it has to serve for longer.
_POLL_LASTS_AT_MOST = 2


def most_work_per_claim(queues: list[str]) -> float:
    """Where one queue comes before another, its jobs must not wait for a long claim to end."""
    return _WORK_PER_CLAIM if len(queues) > 1 else _WORK_PER_CLAIM_OF_QUICK_JOBS


class Claims:
    """Chooses the queue and the size of a worker's next claim, from polls and past jobs."""

    def __init__(self, queues: list[str]) -> None:
        self.size = 1
        self._most_work = most_work_per_claim(queues)
        self._seconds_per_job = math.inf
        self._groups: tuple[str, int] = "", 1  # the latest queue, and the size of its bulk groups
        names = dict.fromkeys(name.lower() for name in queues)
        self._ranks = {name: rank for rank, name in enumerate(names)}
        self._order = Priorities(self._ranks) if queues else Turns()
        self._control = Control()  # as of the last poll
        self._polled = self._control_read = 0.0
        self._queues_polled = 0
        self._has_run_dry = True
        self._flooded = False
        self._hints: set[str] = set()
        self._was_idle = False  # The last poll found no job, and nothing was claimed since.

    def waits(self, poll: Poll, control: Control) -> dict[str, float]:
        """The queues that this worker may take from, and how long until each has a job."""
        self._control, self._queues_polled = control, len(poll.waits)
        allowed = () if poll.suspended else poll.waits.items()
        waits = {queue: wait for queue, wait in allowed if self._serves(queue)}
        ready = [queue for queue, wait in waits.items() if wait <= 0]
        self._order.update(ready)
        self._has_run_dry = not ready
        self._was_idle = not ready and not poll.suspended
        self._polled = self._control_read = time.monotonic()
        return waits

    def hint(self, queue: str) -> None:
        self._hints.add(queue)

    def take_hint(self) -> str | None:
        """If all queues were empty and only one has got a job since, it needs no poll first."""
        hints, self._hints = list(self._hints), set()
        was_idle, self._was_idle = self._was_idle, False
        if was_idle and len(hints) == 1 and hints[0] and self._serves(hints[0]):
            return hints[0]
        return None

    @property
    def has_other_queues(self) -> bool:
        """Whether more queues are waiting for their turn in this round."""
        return self._order.is_in_a_round

    def needs_poll(self, read_control: Callable[[], Control], *, has_queued: bool) -> bool:
        """A poll serves for its round. In a flood, or among many queues, it serves for several.

        So it does if settling `has_queued` more jobs, such as the next steps of chains.
        """
        now = time.monotonic()
        usual = _POLL_LASTS_IN_A_FLOOD if self._flooded else _POLL_LASTS
        by_queues = min(self._queues_polled * _POLL_LASTS_PER_QUEUE, _POLL_LASTS_AT_MOST)
        may_repeat = by_queues > _POLL_LASTS or ((self._flooded or has_queued) and not self._ranks)
        if self._has_run_dry or now - self._polled > max(usual, by_queues):
            return True
        if not (self._order.is_in_a_round or may_repeat):
            return True
        if now - self._control_read <= usual:
            return False
        self._control_read = now  # `pause` and `restart` do not have to wait for the next poll.
        return read_control() != self._control

    def choose(self) -> str | None:
        queue = self._order.next()
        self._has_run_dry = queue is None
        return queue

    def found_empty(self, queue: str) -> None:
        self._order.drop(queue)

    def learn(self, ended: list[Ended]) -> None:
        """Grow the claims while jobs are tiny, and shrink them as soon as they are not."""
        times = [end.seconds for _, end in ended if not isinstance(end.outcome, Returned)]
        ran_through = len(times) == len(ended)
        mean = (sum(times) or 1e-9) / len(times) if times else math.inf
        if times and not ran_through:
            mean = max(mean, times[-1])  # The jobs that went back may be as slow as the last one.
        fitting = int((self._most_work if mean < _QUICK else _WORK_PER_CLAIM) / mean)
        limit = max(_GROWTH * len(times), self.size) if ran_through else len(times)
        self._flooded = len(ended) == len(times) >= _FLOOD
        self.size = max(1, min(fitting, limit, _MOST))
        self._seconds_per_job = mean if ran_through else math.inf

    def size_for(self, queue: str) -> int:
        """For bulk jobs, this is a whole number of groups."""
        latest_queue, group = self._groups
        return max(self.size // group, 1) * group if queue == latest_queue else self.size

    def note_claim(self, queue: str, jobs: list[StoredJob]) -> None:
        self._groups = queue, largest_group(jobs[-1])

    def is_quick(self, jobs: int) -> bool:
        """Whether a claim of so many should end soon enough for the next to be made meanwhile."""
        return jobs >= _AHEAD_FROM and jobs * self._seconds_per_job <= 1.5 * self._most_work

    def learn_from_tasks(self, ended: list[Ended]) -> None:
        self._flooded = len(ended) >= _FLOOD

    def split_off_solo(self, jobs: list[StoredJob]) -> tuple[list[StoredJob], list[StoredJob]]:
        """A job that may have killed a worker runs alone. Returns what runs and what goes back."""
        for position, job in enumerate(jobs):
            if job.raw_status and job.read_status().solo:
                self.size, keep = 1, max(position, 1)
                return jobs[:keep], jobs[keep:]
        return jobs, []

    def _serves(self, queue: str) -> bool:
        is_named = not self._ranks or queue.lower() in self._ranks
        return is_named and not self._control.pauses(queue)
