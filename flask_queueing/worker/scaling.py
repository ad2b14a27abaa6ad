"""`--processes 1:8`: more children while a backlog would take long, and fewer when they idle."""

import math
import time
from collections.abc import Callable

from ..format.outcomes import Ended
from .crew import Crew

LOOK_EVERY = 0.5
_DRAIN_WITHIN = 2  # seconds; a shorter backlog would be gone before a new child had started
_COUNT_UP_TO = 5000


class Scaler:
    """Sets the size of one crew. The pool then starts and removes the children."""

    def __init__(self, crew: Crew, idle_limit: float) -> None:
        self._crew, self._idle_limit = crew, idle_limit
        self._seconds_per_job = 0.0
        self._look_at = 0.0

    @property
    def is_needed(self) -> bool:
        """Whether the size may have to change, even if no job comes or ends."""
        crew = self._crew
        can_grow = crew.size < crew.processes.most and not crew.room
        return can_grow or crew.size > crew.processes.fewest

    def learn(self, ended: list[Ended]) -> None:
        if times := [ending.seconds for _, ending in ended if ending.seconds]:
            latest = sum(times) / len(times)
            self._seconds_per_job = 0.7 * (self._seconds_per_job or latest) + 0.3 * latest

    def adjust(self, count_backlog: Callable[[int], int]) -> None:
        """`count_backlog` may stop counting at its argument."""
        crew = self._crew
        if time.monotonic() < self._look_at or not self.is_needed:
            return
        self._look_at = time.monotonic() + LOOK_EVERY
        if crew.room:
            self._shrink()
        elif crew.size < crew.processes.most and all(each.is_ready for each in crew.members):
            self._grow(count_backlog)

    def _grow(self, count_backlog: Callable[[int], int]) -> None:
        crew = self._crew
        ages = [job.seconds for lane in crew.lanes for job in lane.running()]
        seconds = max(self._seconds_per_job, sum(ages) / max(len(ages), 1), 1e-6)
        enough = crew.processes.most * crew.places * math.ceil(_DRAIN_WITHIN / seconds)
        backlog = count_backlog(min(enough, _COUNT_UP_TO))
        would_take = seconds * math.ceil(backlog / (crew.size * crew.places))
        wanted = math.ceil(crew.size * would_take / _DRAIN_WITHIN)
        useful = crew.size + math.ceil(backlog / crew.places)
        crew.size = max(crew.size, min(wanted, useful, crew.processes.most))

    def _shrink(self) -> None:
        crew = self._crew
        for member in crew.members:
            is_spare = member.takes_jobs and member.idle_for > self._idle_limit
            if is_spare and not member.is_isolated and crew.size > crew.processes.fewest:
                member.is_retired = True
                crew.size -= 1
