"""Claiming jobs for the lanes that have room."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count

from ..attempts.grouping import claim_whole_groups
from ..attempts.setup import Setup
from ..format.outcomes import RETURNED, Returned, Waiting
from ..format.presence import CONTROL, Control
from ..format.stored import StoredJob
from ..format.tokens import Token
from .background import Background
from .claims import Claims
from .crew import Crew
from .flags import Flags
from .held_jobs import HeldJobs
from .lane import Lane, LaneReport
from .member import Member
from .pool import Pool
from .scaling import LOOK_EVERY, Scaler
from .sorting import Sorter
from .task_lane import TaskLane
from .unsettled import Unsettled

_UNRUN = Returned | Waiting  # These outcomes do not count towards --max-jobs.
_LEASES_OF_IDLENESS = 3  # times QUEUE_RETRY_AFTER, before a child that is not needed goes
_QUEUES_TO_COUNT = 20
_GATHER_FOR = 0.01  # seconds in which a claim is filled up from further queues


class Feeder:
    """Decides which lane gets which job. The supervisor decides whether any does."""

    def __init__(
        self,
        setup: Setup,
        flags: Flags,
        pool: Pool,
        background: Background,
        unsettled: Unsettled,
        *,
        is_stopping: Callable[[], bool],
        brings_restart: Callable[[Control], bool],
    ) -> None:
        self._driver, self._flags, self._pool = setup.connection.driver, flags, pool
        self._background, self._unsettled = background, unsettled
        self._is_stopping, self._brings_restart = is_stopping, brings_restart
        self.claims = Claims(flags.queues)
        self.jobs_left = flags.max_jobs
        self._numbers = count()
        self._in_a_backlog: set[Lane] = set()  # Their latest claims were full, and of quick jobs.
        self._sorter: Sorter | None = None
        if pool.loops:
            self._sorter = Sorter(pool.threads, pool.loops, self.claims, unsettled, self._hand_back)
        idle_limit = _LEASES_OF_IDLENESS * setup.runtime.settings.retry_after
        scales = flags.processes.fewest < flags.processes.most
        self.held = HeldJobs(setup, pool, background, unsettled, self._crew_for, is_stopping)
        self._scalers = {crew: Scaler(crew, idle_limit) for crew in pool.crews if scales}

    @property
    def has_room(self) -> bool:
        return (
            any(crew.room for crew in self._pool.crews) or self._lane_to_claim_ahead() is not None
        )

    def learn(self, report: LaneReport) -> None:
        if report.lost:
            self.claims.size = 1
            self.jobs_left += sum(isinstance(loss.cause, Returned) for loss in report.lost)
        if not report.ended:
            return
        self.jobs_left += sum(isinstance(end.outcome, _UNRUN) for _, end in report.ended)
        runs_tasks = isinstance(report.lane, TaskLane)
        if runs_tasks:
            self.claims.learn_from_tasks(report.ended)
        else:
            self.claims.learn(report.ended)
        for crew, scaler in self._scalers.items():
            if crew.runs_tasks == runs_tasks:
                scaler.learn(report.ended)
        if self._sorter:
            for name in report.plain_classes:
                self._sorter.note_plain(name)

    def read_control(self) -> Control:
        return self._driver.get(CONTROL, Control) or Control()

    def poll(self) -> dict[str, float] | None:
        """How long until each queue has a job. None if the poll has brought a restart."""
        poll = self._driver.poll()
        control = Control.read(poll.control)
        return None if self._brings_restart(control) else self.claims.waits(poll, control)

    def scale(self) -> float:
        """Returns how long to wait before calling this again."""
        for scaler in self._scalers.values():
            scaler.adjust(self._count_backlog)
        is_needed = any(scaler.is_needed for scaler in self._scalers.values())
        return LOOK_EVERY if is_needed else self._flags.sleep

    def feed(self) -> float | None:
        """Returns how long to wait, or None if --stop-when-empty may apply."""
        if (queue := self.claims.take_hint()) and self._serve(queue, 1):
            return 0
        wait = 0.0  # If what the last poll found runs out, the next one is due at once.
        if self.claims.needs_poll(self.read_control, has_queued=self._unsettled.take_has_queued()):
            if (waits := self.poll()) is None:
                return 0
            if self._flags.stop_when_empty and all(each > 0 for each in waits.values()):
                self._in_a_backlog.clear()
                return None
            wait = min([self._flags.sleep, *map(self._wait_for, waits.items())])
        while self.jobs_left > 0 and self.has_room and not self._is_stopping():
            if (queue := self.claims.choose()) is None:
                self._in_a_backlog.clear()
                return wait
            if not self._serve(queue, self.claims.size_for(queue)):
                self.claims.found_empty(queue)
        return self._flags.sleep

    def _crew_for(self, job: StoredJob) -> Crew:
        return self._sorter.crew_for(job) if self._sorter else self._pool.threads

    def _wait_for(self, polled: tuple[str, float]) -> float:
        queue, wait = polled
        if wait > 0:
            return wait
        # If a lane stays free, another worker was quicker or holds the rows.
        return max(0.01, self._sorter.pause_for(queue) if self._sorter else 0)

    def _count_backlog(self, most: int) -> int:
        due = [queue for queue, wait in (self.poll() or {}).items() if wait <= 0]
        backlog = len(due[_QUEUES_TO_COUNT:])
        for queue in due[:_QUEUES_TO_COUNT]:
            if backlog < most:
                backlog += max(self._driver.browse("queued", 0, most - backlog, queue=queue)[1], 1)
        return backlog

    def _serve(self, queue: str, size: int) -> bool:
        """False if the queue had no job that this worker could take."""
        if self._sorter:
            return self._sorter.serve(queue, partial(self._claim_for_sorting, queue)) > 0
        free = self._pool.threads.open_lanes() if self._pool.threads.room else None
        if (chosen := free[-1] if free else self._lane_to_claim_ahead()) is None:
            return True
        member, lane = chosen
        claimed = self._claim_and_fill_up(queue, self._new_token(str(member.number)), size)
        jobs, left = self.claims.split_off_solo(claimed)
        if not free and jobs and jobs[0].read_status().solo:
            jobs, left = [], jobs + left  # It must be all that its lane holds.
            self._in_a_backlog.clear()
        self._hand_back(left)
        if not jobs:
            return bool(left)
        self._in_a_backlog.discard(lane)
        if not jobs[0].read_status().solo:
            lane.give(jobs)
            if len(jobs) >= size and self.claims.is_quick(len(jobs)):
                self._in_a_backlog.add(lane)
        elif self._flags.threads > 1:
            self._unsettled.suspects += jobs
            self._pool.threads.suspects += 1
        else:
            self._unsettled.settle()  # If the worker dies now, this must be all that the lane held.
            lane.give(jobs)
        return True

    def _lane_to_claim_ahead(self) -> tuple[Member, Lane] | None:
        """A busy lane whose child would otherwise soon wait for the store."""
        if not self._in_a_backlog or self._unsettled.hooks or self._unsettled.suspects:
            return None
        members = [member for member in self._pool.threads.members if member.takes_jobs]
        lanes = {lane: member for member in members for lane in member.lanes}
        self._in_a_backlog.intersection_update(lanes)
        ready = (lane for lane in self._in_a_backlog if lane.can_take_one_ahead)
        return next(((lanes[lane], lane) for lane in ready), None)

    def _new_token(self, process: str) -> str:
        """A token names the process, so that a rescuer knows which jobs may have shared one."""
        return str(Token(self._background.id, process, str(next(self._numbers))))

    def _claim_and_fill_up(self, queue: str, token: str, size: int) -> list[StoredJob]:
        """Where many queues have a few quick jobs each, one claim takes those of several."""
        jobs, until = self._claim(queue, token, size), time.monotonic() + _GATHER_FOR
        while 0 < len(jobs) < size and self.claims.has_other_queues and time.monotonic() < until:
            if self._is_stopping() or (other := self.claims.choose()) is None:
                break
            if more := self._claim(other, token, size - len(jobs)):
                jobs += more
            else:
                self.claims.found_empty(other)
        return self._keep_if_still_wanted(jobs)

    def _claim_for_sorting(self, queue: str, size: int) -> list[StoredJob]:
        return self._keep_if_still_wanted(self._claim(queue, self._new_token("all"), size))

    def _claim(self, queue: str, token: str, size: int) -> list[StoredJob]:
        def claim(wanted: int) -> list[StoredJob]:
            if (wanted := int(min(wanted, self.jobs_left))) <= 0:
                return []
            claimed = self._driver.claim(queue, wanted, token)
            self.jobs_left -= len(claimed)
            return claimed

        if jobs := claim_whole_groups(claim, size):
            self.claims.note_claim(queue, jobs)
        return jobs

    def _keep_if_still_wanted(self, jobs: list[StoredJob]) -> list[StoredJob]:
        """A signal, or on SQLite a `pause` or a `cancel`, may have come during the claim."""
        if jobs and (self._is_stopping() or not self._background.may_claim):
            self._hand_back(jobs)
            return []
        return jobs

    def _hand_back(self, jobs: list[StoredJob]) -> None:
        self._unsettled.ended += [(job, RETURNED) for job in jobs]
        self.jobs_left += len(jobs)
