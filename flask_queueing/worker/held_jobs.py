"""Finding a lane for the jobs that a worker holds already: calls of `failed()`, and suspects."""

from collections.abc import Callable

from ..attempts.setup import Setup
from ..attempts.suspicion import next_group
from ..format.outcomes import RETURNED
from ..format.stored import StoredJob
from ..format.tokens import worker_of
from .background import Background
from .crew import Crew
from .lane import Lane
from .pool import Pool
from .task_lane import TaskLane
from .unsettled import Unsettled


class HeldJobs:
    """Each of these jobs needs a certain lane, and waits in `Unsettled` until that is free."""

    def __init__(
        self,
        setup: Setup,
        pool: Pool,
        background: Background,
        unsettled: Unsettled,
        crew_for: Callable[[StoredJob], Crew],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._driver, self._pool, self._background = setup.connection.driver, pool, background
        self._unsettled, self._crew_for, self._is_stopping = unsettled, crew_for, is_stopping

    def feed_hooks(self, *, is_urgent: bool, cannot_start: bool) -> None:
        """A `failed()` call goes to the lane that holds the exception, if that still lives."""
        waiting = []
        for hook in self._unsettled.hooks:
            is_ours = not is_urgent and worker_of(hook.token) == self._background.id
            if is_ours and (lane := self._lane_for_hook(hook)):
                lane.give([hook])
            elif is_ours and not cannot_start:
                waiting.append(hook)
            else:
                self._unsettled.ended.append((hook, RETURNED))
        self._unsettled.hooks = waiting

    def feed_suspects(self) -> None:
        """A job that may have crashed a shared process goes to an isolated child."""
        for crew in self._pool.crews:
            if not (self._unsettled.suspects or crew.suspects):
                continue
            jobs = [job for job in self._unsettled.suspects if self._crew_for(job) is crew]
            if unwanted := [job for job in jobs if not self._may_keep(job)]:
                self._unsettled.ended += [(job, RETURNED) for job in unwanted]
                self._forget_suspects(unwanted)
                jobs = [job for job in jobs if self._may_keep(job)]
            while jobs and (lane := crew.isolated_lane()):
                group = next_group(self._driver, jobs, may_share=crew.runs_tasks)
                lane.give(group)
                self._forget_suspects(group)
                jobs = jobs[len(group) :]
            crew.suspects = len(jobs)

    def _may_keep(self, job: StoredJob) -> bool:
        return not self._is_stopping() and worker_of(job.token) == self._background.id

    def _forget_suspects(self, jobs: list[StoredJob]) -> None:
        ids = {job.id for job in jobs}
        self._unsettled.suspects = [job for job in self._unsettled.suspects if job.id not in ids]

    def _lane_for_hook(self, hook: StoredJob) -> Lane | None:
        call = hook.read_payload().hook
        for member in self._pool.members:
            for lane in member.lanes:
                is_available = member.is_alive and (isinstance(lane, TaskLane) or not lane.load)
                if call and is_available and lane.hands_over_error_of(call.job_id):
                    return lane
        return next((lane for _, lane in self._crew_for(hook).open_lanes()), None)
