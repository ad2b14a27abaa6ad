"""A worker's children: started, replaced when they die or grow too big, and stopped."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

from ..format.presence import ShownJob
from ..format.stored import StoredJob
from ..format.tokens import Token
from ..support.text import duration
from .child import Child
from .lane import Lane, LaneReport
from .launch import Launch
from .starts import Starts

log = logging.getLogger("flask_queueing")

_ANSWER_WITHIN = 5  # seconds for an idle child to start the job that it is given
_LOOK_FOR_PROGRAMS_EVERY = 1  # seconds; it means reading the system's whole list of processes
_MOST_ISOLATED = 4
_KEEP_ISOLATED = 5  # seconds without a job


@dataclass(eq=False)
class Member:
    """A child of the pool, with its lanes."""

    number: int
    child: Child
    lanes: list[Lane]
    is_isolated: bool  # It is an extra one with a single lane, for jobs that have to run alone.
    is_ready: bool = False
    is_retired: bool = False  # It gets no more claims, and another may take its place at once.
    is_too_big: bool = False  # It gets no more claims, and is replaced once it has gone.
    has_strays: bool = False  # Programs of an interrupted job run on, and have to go with it.
    last_needed: float = 0
    looked_for_programs: float = 0

    @property
    def is_alive(self) -> bool:
        return not (self.child.killed or self.child.exited.is_set())

    @property
    def is_idle(self) -> bool:
        return all(lane.token is None for lane in self.lanes)

    @property
    def is_spent(self) -> bool:
        return self.is_retired or self.is_too_big or not self.is_alive

    @property
    def holds_a_place(self) -> bool:
        """Whether it counts towards --processes."""
        has_a_lane_to_spare = not all(lane.has_hope for lane in self.lanes)
        return not self.is_isolated and not (self.is_retired and has_a_lane_to_spare)

    @property
    def is_wedged(self) -> bool:
        """No timeout covers a child between jobs, where a thread that a job left can hang it."""
        if not self.is_alive or any(lane.current for lane in self.lanes):
            return False
        return any(lane.unanswered_for > _ANSWER_WITHIN for lane in self.lanes)

    @property
    def age(self) -> float:
        return time.monotonic() - self.child.born

    def free_lanes(self) -> list[Lane]:
        if not self.is_ready or self.is_spent:
            return []
        return [lane for lane in self.lanes if lane.token is None]

    def look_for_strays(self) -> None:
        since, now = self.child.interrupted_since, time.monotonic()
        if since is None or self.has_strays:
            return
        if len(self.lanes) == 1 or now - self.looked_for_programs > _LOOK_FOR_PROGRAMS_EVERY:
            self.looked_for_programs, self.child.interrupted_since = now, None
            if self.child.has_programs(since):
                self.has_strays = self.is_retired = True
                self.child.interrupted_since = since


class Pool:
    """A worker's child processes, each with its lanes."""

    def __init__(
        self,
        launch: Launch,
        starts: Starts,
        processes: int,
        threads: int,
        memory: int | None,
        tell: Callable[[LaneReport | None], None],
    ) -> None:
        self._launch, self._starts, self._tell = launch, starts, tell
        self._processes, self._threads, self._memory = processes, threads, memory
        self._members: tuple[Member, ...] = ()  # Other threads read it, so it is only replaced.

    @property
    def lanes(self) -> list[Lane]:
        return [lane for member in self._members for lane in member.lanes]

    @property
    def tokens(self) -> set[str]:
        """Those of the claims that its lanes have in hand."""
        return {lane.token for lane in self.lanes if lane.token}

    @property
    def busy(self) -> bool:
        return any(lane.token for lane in self.lanes)

    @property
    def can_run_jobs(self) -> bool:
        """True also while a child is being replaced, as long as that goes as it should."""
        members, starts = self._members, self._starts
        if any(m.is_ready and not (m.is_spent or m.is_isolated) for m in members):
            return True
        is_slow = any(not m.is_ready and m.age > starts.slow_after for m in members)
        return starts.has_succeeded and not (starts.problem or is_slow)

    @property
    def is_settled(self) -> bool:
        """False while a child is due to start or to go, of which no lane would report."""
        members = self._members
        if any(member.child.interrupted_since for member in members):
            return False
        is_full = len(members) == self._processes
        return is_full and all(member.is_ready and not member.is_isolated for member in members)

    def free_lanes(self, suspects: list[StoredJob]) -> list[Lane]:
        """The lanes that can take a claim. `suspects` wait for an isolated lane."""
        usual = [member for member in self._members if not member.is_isolated]
        free = [lane for member in usual for lane in member.free_lanes()]
        if not suspects and len(self._members) == len(usual) <= self._processes:
            return free
        # A job that runs elsewhere keeps the place of the lane that its token names.
        tokens = self.tokens | {job.token for job in suspects}
        taken = {Token.parse(token).lane for token in tokens}
        stuck = sum(lane.is_stuck for lane in self.lanes)
        room = max(self._processes * self._threads - len(tokens) + stuck, 0)
        return [lane for lane in free if lane.name not in taken][:room]

    def isolated_lane(self) -> Lane | None:
        for member in self._members:
            if member.is_isolated and member.free_lanes():
                return member.lanes[0]
        return None

    def lane_for_hook(self, token: str) -> Lane | None:
        """The lane that ran the claim, or else any that is free."""
        for member in self._members:
            for lane in member.lanes:
                if lane.last_token == token and lane.token is None and member.is_alive:
                    return lane
        return next(iter(self.free_lanes([])), None)

    def clear_away(self) -> None:
        """Look at each child, and remove those that are of no more use."""
        for member in self._members:
            if member.is_ready:
                self._watch(member)
            else:
                self._watch_start(member)
        if spent := [member for member in self._members if member.is_spent and member.is_idle]:
            self._remove(spent)

    def fill(self, suspects: int = 0) -> None:
        """Start the children that are missing."""
        for _ in range(self._processes - sum(member.holds_a_place for member in self._members)):
            self._start(is_isolated=False)
        if suspects:
            isolated = [member for member in self._members if member.is_isolated]
            coming = sum(not member.is_ready for member in isolated)
            for _ in range(min(suspects - coming, _MOST_ISOLATED - len(isolated))):
                self._start(is_isolated=True)

    def retire(self) -> None:
        """Give no more claims to the children that there are now."""
        for member in self._members:
            member.is_retired = True
            member.child.ask_jobs_to_stop()
            if not member.is_ready:
                member.child.kill()

    def shown_jobs(self, now: float) -> list[ShownJob]:
        """The running jobs, for the heartbeat. `now` is by the store's clock."""
        return [job.shown(now) for job in [lane.current for lane in self.lanes] if job]

    def cancel(self, job_id: str) -> None:
        for lane in self.lanes:
            lane.cancel(job_id)

    def ask_jobs_to_stop(self) -> None:
        for member in self._members:
            member.child.ask_jobs_to_stop()

    def memory(self) -> int:
        return sum(member.child.memory() for member in self._members)

    def kill(self) -> None:
        for member in self._members:
            member.child.kill()

    def close(self) -> None:
        for member in self._members:
            if not member.is_idle:
                member.child.kill()
        self._remove([member for member in self._members if member.is_idle])

    def _watch(self, member: Member) -> None:
        if member.is_wedged:
            log.warning("A worker process has stopped answering, and is replaced.")
            member.child.kill()
        member.look_for_strays()
        if member.has_strays and member.is_idle:
            member.child.kill()
        if self._memory and any(lane.last_token for lane in member.lanes):
            member.is_too_big = member.child.memory() > self._memory
        if member.is_isolated:
            if not member.is_idle:
                member.last_needed = time.monotonic()
            member.is_retired |= time.monotonic() - member.last_needed > _KEEP_ISOLATED

    def _watch_start(self, member: Member) -> None:
        child = member.child
        if all(lane.started_up and lane.token is None for lane in member.lanes):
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
        has_others = any(member.is_ready and member.is_alive for member in self._members)
        self._starts.failed(how, born, may_give_up=not has_others, is_mistake=is_mistake)

    def _start(self, *, is_isolated: bool) -> None:
        if not self._starts.may_try:
            return
        threads = 1 if is_isolated else self._threads
        try:
            child = Child(self._launch, threads, on_exit=lambda: self._tell(None))
        except OSError as error:
            self._note_failure(f"could not be started ({error})", time.monotonic())
            return
        in_use = {member.number for member in self._members}
        number = next(number for number in count() if number not in in_use)
        member = Member(number, child, [], is_isolated)
        on_stuck = partial(self._give_up_on, member)
        for index in range(threads):
            member.lanes.append(Lane(f"{number}-{index}", child, index, self._tell, on_stuck))
        self._members += (member,)

    def _give_up_on(self, member: Member) -> None:
        """One of its jobs cannot be ended. It is killed as soon as that would harm no other."""
        if not member.is_retired:
            member.is_retired = True
            self._tell(None)
        if member.is_alive and not any(lane.has_hope for lane in member.lanes):
            member.child.kill()

    def _remove(self, members: list[Member]) -> None:
        self._members = tuple(member for member in self._members if member not in members)
        for member in members:
            member.child.dismiss()  # All are asked first, so that they exit side by side.
        for member in members:
            for lane in member.lanes:
                lane.close()
            member.child.bury()
