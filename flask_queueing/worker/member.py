"""One child of a pool, with its lanes."""

import time
from collections.abc import Callable

from .child import Child
from .lane import Lane, LaneReport
from .task_lane import TaskLane
from .thread_lane import ThreadLane

_ANSWER_WITHIN = 5  # seconds for an idle child to start the job that it is given
_LOOK_FOR_PROGRAMS_EVERY = 1  # seconds; it means reading the system's whole list of processes


class Member:
    """Knows whether its child can take jobs, and ends it when a job cannot be ended otherwise."""

    def __init__(
        self,
        number: int,
        child: Child,
        tell: Callable[[LaneReport | None], None],
        *,
        is_isolated: bool,
        start_within: float,
    ) -> None:
        self.number, self.child, self._tell = number, child, tell
        self.is_isolated = is_isolated  # It is an extra one, for jobs that may have caused a crash.
        self.is_ready = False
        self.is_retired = False  # It gets no more claims, and another may take its place at once.
        self.is_too_big = False  # It gets no more claims, and is replaced once it has gone.
        self.has_strays = False  # Programs of an interrupted job run on, and have to go with it.
        self.last_needed = self._looked_for_programs = 0.0
        self.lanes: list[Lane]
        if child.page:
            self.lanes = [TaskLane(child, tell, self._give_up)]
        else:
            indexes = range(len(child.channels))
            self.lanes = [
                ThreadLane(child, index, tell, self._give_up, start_within) for index in indexes
            ]

    @property
    def is_alive(self) -> bool:
        return not (self.child.killed or self.child.exited.is_set())

    @property
    def is_idle(self) -> bool:
        return not any(lane.load for lane in self.lanes)

    @property
    def is_spent(self) -> bool:
        return self.is_retired or self.is_too_big or not self.is_alive

    @property
    def takes_jobs(self) -> bool:
        return self.is_ready and not self.is_spent

    @property
    def holds_a_place(self) -> bool:
        """Whether it counts towards --processes. A retired one does while it is fully at work."""
        if self.is_isolated or not self.is_retired:
            return not self.is_isolated
        return self.child.page is None and all(lane.has_hope for lane in self.lanes)

    @property
    def is_wedged(self) -> bool:
        """No timeout covers a child between jobs, where a thread that a job left can hang it."""
        if not self.is_alive or self.child.page or any(lane.running() for lane in self.lanes):
            return False
        return any(lane.unanswered_for > _ANSWER_WITHIN for lane in self.lanes)

    @property
    def age(self) -> float:
        return time.monotonic() - self.child.born

    @property
    def idle_for(self) -> float:
        if not (self.is_ready and self.is_idle):
            return 0
        return time.monotonic() - max(self.last_needed, *(lane.last_given for lane in self.lanes))

    def look_for_strays(self) -> None:
        since, now = self.child.interrupted_since, time.monotonic()
        if since is None or self.has_strays:
            return
        if now - self._looked_for_programs > _LOOK_FOR_PROGRAMS_EVERY:
            self._looked_for_programs, self.child.interrupted_since = now, None
            if self.child.has_programs(since):
                self.has_strays = self.is_retired = True
                self.child.interrupted_since = since

    def _give_up(self, blocks_the_others: bool) -> None:
        """One of its jobs cannot be ended. It is killed as soon as waiting would help no other."""
        if not self.is_retired:
            self.is_retired = True
            self._tell(None)
        if self.is_alive and (blocks_the_others or not any(lane.has_hope for lane in self.lanes)):
            self.child.kill()
