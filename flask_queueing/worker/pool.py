"""A worker's children: started, replaced when they die or grow too big, and stopped."""

import logging
import time
from collections.abc import Callable

from ..errors import QueueError
from .child import Child
from .lane import Lane, LaneReport

log = logging.getLogger("flask_queueing")

_RETRY_START_AFTER = 2
_ANSWER_WITHIN = 5  # seconds for an idle child to start the job that it is given


class Pool:
    """A worker's child processes, each with its lanes."""

    def __init__(
        self,
        processes: int,
        threads: int,
        memory: int | None,
        tell: Callable[[LaneReport | None], None],
    ) -> None:
        self._threads, self._memory, self._tell = threads, memory, tell
        self._has_started = False
        self._groups = [self._start(number) for number in range(processes)]

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lanes in self._groups for lane in lanes]

    @property
    def busy(self) -> bool:
        return any(lane.token for lane in self.lanes)

    def free_lanes(self, *, replace: bool) -> list[Lane]:
        """The lanes that can take a claim. With `replace`, spent children are renewed."""
        free = []
        for number, lanes in enumerate(self._groups):
            self._has_started |= lanes[0].started_up
            if _is_wedged(lanes):
                log.warning("A worker process has stopped answering, and is replaced.")
                lanes[0].child.kill()
            if not self._is_spent(lanes):
                free += [lane for lane in lanes if lane.token is None]
            elif (
                replace
                and all(lane.token is None for lane in lanes)
                and self._may_replace(lanes[0])
            ):
                self._stop(lanes)
                self._groups[number] = self._start(number)
        return free

    def memory(self) -> int:
        return sum(lanes[0].child.memory() for lanes in self._groups)

    def kill(self) -> None:
        for lanes in self._groups:
            lanes[0].child.kill()

    def close(self) -> None:
        idle = []
        for lanes in self._groups:
            if all(lane.token is None for lane in lanes):
                lanes[0].child.dismiss()  # All are asked first, so that they exit side by side.
                idle.append(lanes)
            else:
                lanes[0].child.kill()
        for lanes in idle:
            self._stop(lanes)

    def _start(self, number: int) -> list[Lane]:
        child = Child(self._threads, on_exit=lambda: self._tell(None))
        return [
            Lane(f"{number}-{index}", child, index, self._tell) for index in range(self._threads)
        ]

    def _stop(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            lane.close()
        lanes[0].child.bury()

    def _is_spent(self, lanes: list[Lane]) -> bool:
        child = lanes[0].child
        if child.killed or child.exited.is_set():
            return True
        worked = self._memory and any(lane.has_worked for lane in lanes)
        return bool(worked) and child.memory() > (self._memory or 0)

    def _may_replace(self, lane: Lane) -> bool:
        child = lane.child
        if lane.started_up or child.killed:
            return True
        problem = f"A worker process {child.cause_of_death} while it loaded the app."
        if not (self._has_started or child.was_signalled):
            raise QueueError(f"{problem} See its output above.")
        if time.monotonic() - child.born < _RETRY_START_AFTER:
            return False
        log.error("%s Trying again.", problem)
        return True


def _is_wedged(lanes: list[Lane]) -> bool:
    """No timeout covers a child between jobs, where a thread that a job left behind can hang it."""
    if lanes[0].child.killed or any(lane.current for lane in lanes):
        return False
    return any(lane.unanswered_for > _ANSWER_WITHIN for lane in lanes)
