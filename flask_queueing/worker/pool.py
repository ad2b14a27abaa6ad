"""A worker's children: started, replaced when they die or grow too big, and stopped."""

import heapq
import logging
import time
from collections.abc import Callable
from itertools import count
from operator import attrgetter

from ..attempts.suspicion import SPLIT_INTO
from ..format.presence import ShownJob
from ..support.text import duration
from .child import Child
from .claims import most_work_per_claim
from .crew import Crew
from .flags import Flags
from .lane import Lane, LaneReport
from .launch import Launch
from .member import Member
from .running import RunningJob
from .starts import Starts

log = logging.getLogger("flask_queueing")

MOST_SHOWN = 200  # running jobs in a worker's record, besides those with progress to show
_MOST_ISOLATED = SPLIT_INTO
_KEEP_ISOLATED = 5  # seconds without a job


class Pool:
    """A worker's child processes: a crew with threads and, under --tasks, one with event loops."""

    def __init__(
        self,
        launch: Launch,
        starts: Starts,
        flags: Flags,
        tell: Callable[[LaneReport | None], None],
    ) -> None:
        self._launch, self._starts, self._tell, self._memory = launch, starts, tell, flags.memory
        self._start_within = 2 * most_work_per_claim(flags.queues)
        self.threads = Crew(flags.processes, flags.threads, runs_tasks=False)
        self.loops = Crew(flags.processes, flags.tasks, runs_tasks=True) if flags.tasks else None
        self.crews = [self.threads, self.loops] if self.loops else [self.threads]

    @property
    def members(self) -> list[Member]:
        return [member for crew in self.crews for member in crew.members]

    @property
    def lanes(self) -> list[Lane]:
        return [lane for crew in self.crews for lane in crew.lanes]

    @property
    def tokens(self) -> set[str]:
        """Those of the claims that its lanes have in hand."""
        return {token for lane in self.lanes for token in lane.tokens}

    @property
    def busy(self) -> bool:
        return any(lane.load for lane in self.lanes)

    @property
    def can_run_jobs(self) -> bool:
        """True also while a child is being replaced, as long as that goes as it should."""
        return all(map(self._can_run_jobs, self.crews))

    @property
    def is_settled(self) -> bool:
        """False while a child is due to start or to go, of which no lane would report."""
        if any(len(crew.members) != crew.size or crew.suspects for crew in self.crews):
            return False
        return all(
            member.is_ready and not (member.is_isolated or member.child.interrupted_since)
            for member in self.members
        )

    def clear_away(self) -> None:
        """Look at each child, and remove those that are of no more use."""
        members = self.members
        for member in members:
            if member.is_ready:
                self._watch(member)
            else:
                self._watch_start(member)
        if spent := [member for member in members if member.is_spent and member.is_idle]:
            self._remove(spent)

    def fill(self) -> None:
        """Start the children that are missing."""
        for crew in self.crews:
            for _ in range(crew.size - sum(member.holds_a_place for member in crew.members)):
                self._start(crew, is_isolated=False)
            if crew.suspects:
                isolated = [member for member in crew.members if member.is_isolated]
                coming = sum(member.is_idle for member in isolated)
                for _ in range(min(crew.suspects - coming, _MOST_ISOLATED - len(isolated))):
                    self._start(crew, is_isolated=True)

    def retire(self) -> None:
        """Give no more claims to the children that there are now."""
        for member in self.members:
            member.is_retired = True
            member.child.ask_jobs_to_stop()
            if not member.is_ready:
                member.child.kill()

    def shown_jobs(self, now: float) -> list[ShownJob]:
        """The running jobs, for the heartbeat. `now` is by the store's clock."""
        jobs = self._running()
        if len(jobs) > MOST_SHOWN:
            oldest = heapq.nsmallest(MOST_SHOWN, jobs, key=attrgetter("since"))
            ids = {each.job.id for each in oldest}
            jobs = [each for each in jobs if each.job.id in ids or each.progress or each.step]
        return [job.shown(now) for job in jobs]

    def cancel(self, job_id: str) -> None:
        for running in self._running():
            if running.job.id == job_id:
                running.is_cancelled = True

    def ask_jobs_to_stop(self) -> None:
        for member in self.members:
            member.child.ask_jobs_to_stop()

    def memory(self) -> int:
        return sum(member.child.memory() for member in self.members)

    def kill(self) -> None:
        for member in self.members:
            member.child.kill()

    def close(self) -> None:
        for member in self.members:
            if not member.is_idle:
                member.child.kill()
        self._remove([member for member in self.members if member.is_idle])

    def _running(self) -> list[RunningJob]:
        return [job for lane in self.lanes for job in lane.running()]

    def _can_run_jobs(self, crew: Crew) -> bool:
        members, starts = crew.members, self._starts
        if any(member.takes_jobs and not member.is_isolated for member in members):
            return True
        is_slow = any(not m.is_ready and m.age > starts.slow_after for m in members)
        return starts.has_succeeded and not (starts.problem or is_slow)

    def _watch(self, member: Member) -> None:
        if member.is_wedged:
            log.warning("A worker process has stopped answering, and is replaced.")
            member.child.kill()
        member.look_for_strays()
        if not member.is_idle:
            member.last_needed = time.monotonic()
        elif member.has_strays:
            member.child.kill()
        if self._memory and any(lane.last_given for lane in member.lanes):
            member.is_too_big = member.child.memory() > self._memory
        if member.is_isolated and member.idle_for > _KEEP_ISOLATED:
            member.is_retired = True

    def _watch_start(self, member: Member) -> None:
        child = member.child
        if all(lane.started_up for lane in member.lanes):
            member.is_ready, member.last_needed = True, time.monotonic()
            self._starts.succeeded()
        elif child.killed:
            return
        elif child.speaks_another_version:
            self._starts.met_another_version = True
            self._note_failure("has loaded another version of Flask-Queueing", child.born)
        elif child.exited.is_set():
            how = f"{child.cause_of_death} while it loaded the app"
            self._note_failure(how, child.born, is_mistake=not child.was_signalled)
        elif member.age > self._starts.limit:
            child.kill()
            self._note_failure(f"had not loaded the app after {duration(member.age)}", child.born)

    def _note_failure(self, how: str, born: float, *, is_mistake: bool = False) -> None:
        has_others = any(member.is_ready and member.is_alive for member in self.members)
        self._starts.failed(how, born, may_give_up=not has_others, is_mistake=is_mistake)

    def _start(self, crew: Crew, *, is_isolated: bool) -> None:
        if not self._starts.may_try:
            return
        lanes = 1 if is_isolated or crew.runs_tasks else crew.places
        try:
            child = Child(self._launch, lanes, lambda: self._tell(None), runs_tasks=crew.runs_tasks)
        except OSError as error:
            self._note_failure(f"could not be started ({error})", time.monotonic())
            return
        in_use = {member.number for member in self.members}
        number = next(number for number in count() if number not in in_use)
        member = Member(
            number, child, self._tell, is_isolated=is_isolated, start_within=self._start_within
        )
        crew.members += (member,)

    def _remove(self, members: list[Member]) -> None:
        for crew in self.crews:
            crew.members = tuple(member for member in crew.members if member not in members)
        for member in members:
            member.child.dismiss()  # All are asked first, so that they exit side by side.
        for member in members:
            for lane in member.lanes:
                lane.close()
            member.child.bury()
