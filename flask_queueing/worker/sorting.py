"""With `--tasks`, sorting each claim into jobs for the event loops and jobs for the threads.

Nobody knows a job's kind before it is claimed. What finds no place goes straight back, so that
other workers can have it. If the front of a queue has to wait while there is room for the other
kind, the worker now and then looks further down.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ..attempts.awaiting import can_share_a_loop
from ..attempts.grouping import largest_group
from ..format.stored import StoredJob
from ..jobs.spec import specs
from .claims import Claims
from .crew import Crew
from .unsettled import Unsettled

_LARGEST_CLAIM = 500
_GROWTH = 4
_LOOK_PAST = 2000  # jobs that have no place
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 10  # seconds between looks that find nothing
_PAUSE_PER_SECOND_SPENT = 20
_MOST_QUEUES = 1000


@dataclass(slots=True)
class _Front:
    """What the last claims have shown of a queue."""

    crew: Crew  # the one that its next job is likely to need
    size: int = 1  # of the next claim for the loops
    look_at: float = 0
    pause: float = 0


class Sorter:
    """Claims from one queue at a time, and gives each job to a lane of its kind."""

    def __init__(
        self,
        threads: Crew,
        loops: Crew,
        claims: Claims,
        unsettled: Unsettled,
        hand_back: Callable[[list[StoredJob]], None],
    ) -> None:
        self._threads, self._loops = threads, loops
        self._claims, self._unsettled, self._hand_back = claims, unsettled, hand_back
        self._fronts: dict[str, _Front] = {}
        self._crews: dict[str, Crew] = {}  # by job class

    def crew_for(self, job: StoredJob) -> Crew:
        name = job.read_payload().job
        if (crew := self._crews.get(name)) is None:
            if (spec := specs.get(name)) is None:
                return self._threads  # They can run any job.
            crew = self._crews[name] = self._loops if can_share_a_loop(spec) else self._threads
        return crew

    def note_plain(self, name: str) -> None:
        """A child has newer code, in which this job is no longer async."""
        self._crews[name] = self._threads

    def pause_for(self, queue: str) -> float:
        """For how long a claim from this queue would be in vain, unless a job ends."""
        front = self._fronts.get(queue)
        return 0 if front is None or front.crew.room else max(front.look_at - time.monotonic(), 0)

    def serve(self, queue: str, claim: Callable[[int], list[StoredJob]]) -> int:
        """Returns the number of jobs that have been kept."""
        if len(self._fronts) > _MOST_QUEUES:
            self._fronts.clear()
        front = self._fronts.setdefault(queue, _Front(self._loops))
        if not front.crew.room:
            return 0 if self.pause_for(queue) else self._look_further(front, claim)
        if front.crew is self._loops:
            jobs = claim(min(front.size, self._loops.room))
        else:
            jobs = claim(self._claims.size)
        if not jobs:
            return 0
        left = self._place(jobs)
        kept = len(jobs) - len(left)
        front.crew = self.crew_for(left[0] if left else jobs[-1])
        if left or front.crew is self._threads:
            front.size = max(kept, 1) if front.crew is self._loops else 1
        elif kept >= front.size:
            front.size = min(kept * _GROWTH, _LARGEST_CLAIM)
        self._hand_back(left)
        return kept

    def _look_further(self, front: _Front, claim: Callable[[int], list[StoredJob]]) -> int:
        other = self._threads if front.crew is self._loops else self._loops
        began, size, kept = time.monotonic(), 1, 0
        left: list[StoredJob] = []
        try:
            while other.room and len(left) < _LOOK_PAST and (jobs := claim(size)):
                unplaced = self._place(jobs)
                left += unplaced
                kept += len(jobs) - len(unplaced)
                size = min(size * _GROWTH, _LARGEST_CLAIM)
        finally:
            self._hand_back(left)
        spent = time.monotonic() - began
        if kept or not left:
            front.pause = spent if left else 0
        else:
            growing = 2 * front.pause if len(left) >= _LOOK_PAST else _SHORTEST_PAUSE
            front.pause = min(max(growing, spent * _PAUSE_PER_SECOND_SPENT), _LONGEST_PAUSE)
        front.look_at = time.monotonic() + front.pause
        return kept

    def _place(self, jobs: list[StoredJob]) -> list[StoredJob]:
        """Returns those for which there is no room, in their order."""
        kinds: dict[Crew, list[StoredJob]] = {self._loops: [], self._threads: []}
        for job in jobs:
            kinds[self.crew_for(job)].append(job)
        left = {job.id for crew, some in kinds.items() if some for job in self._give(crew, some)}
        return [job for job in jobs if job.id in left] if left else []

    def _give(self, crew: Crew, jobs: list[StoredJob]) -> list[StoredJob]:
        suspects = [job for job in jobs if job.raw_status and job.read_status().solo]
        if suspects:
            jobs = [job for job in jobs if not job.read_status().solo]
            room = crew.room
            self._unsettled.suspects += suspects[:room]
            crew.suspects += len(suspects[:room])
            suspects = suspects[room:]
        # A lane may close at any moment, even just after the crew has shown room.
        while jobs and (room := crew.room) and (lanes := crew.open_lanes()):
            _, lane = lanes[-1]
            size = (
                min(room, crew.room_in(lane)) if crew.runs_tasks else self._size_of_claim(jobs[0])
            )
            lane.give(jobs[:size])
            jobs = jobs[size:]
        return suspects + jobs

    def _size_of_claim(self, first: StoredJob) -> int:
        return max(self._claims.size, largest_group(first))
