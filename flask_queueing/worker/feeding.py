"""Claiming jobs for the lanes that have room."""

from collections.abc import Callable
from functools import partial
from itertools import count

from ..attempts.grouping import claim_whole_groups
from ..attempts.setup import Setup
from ..attempts.suspicion import next_group
from ..format.outcomes import RETURNED, Returned, Waiting
from ..format.presence import CONTROL, Control
from ..format.stored import StoredJob
from ..format.tokens import Token, worker_of
from .background import Background
from .claims import Claims
from .crew import Crew
from .flags import Flags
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
        self._sorter = pool.loops and Sorter(pool.threads, pool.loops, self.claims, self._unsettled)
        idle_limit = _LEASES_OF_IDLENESS * setup.runtime.settings.retry_after
        scales = flags.processes.fewest < flags.processes.most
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
        if self.claims.needs_poll(self.read_control):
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

    def _crew_for(self, job: StoredJob) -> Crew:
        return self._sorter.crew_for(job) if self._sorter else self._pool.threads

    def _lane_for_hook(self, hook: StoredJob) -> Lane | None:
        call = hook.read_payload().hook
        for member in self._pool.members:
            for lane in member.lanes:
                is_available = member.is_alive and (isinstance(lane, TaskLane) or not lane.load)
                if call and is_available and lane.hands_over_error_of(call.job_id):
                    return lane
        return next((lane for _, lane in self._crew_for(hook).open_lanes()), None)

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
            before = len(self._unsettled.ended)
            try:
                return self._sorter.serve(queue, partial(self._claim, queue, "all")) > 0
            finally:  # What it has handed back does not count.
                self.jobs_left += len(self._unsettled.ended) - before
        free = self._pool.threads.open_lanes() if self._pool.threads.room else None
        if (chosen := free[-1] if free else self._lane_to_claim_ahead()) is None:
            return True
        member, lane = chosen
        jobs, left = self.claims.split_off_solo(self._claim(queue, str(member.number), size))
        if not free and jobs and jobs[0].read_status().solo:
            jobs, left = [], jobs + left  # It must be all that its lane holds.
            self._in_a_backlog.clear()
        self._unsettled.ended += [(job, RETURNED) for job in left]
        self.jobs_left += len(left)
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

    def _claim(self, queue: str, process: str, size: int) -> list[StoredJob]:
        """A token names the process, so that a rescuer knows which jobs may have shared one."""
        token = str(Token(self._background.id, process, str(next(self._numbers))))

        def claim(wanted: int) -> list[StoredJob]:
            if (wanted := int(min(wanted, self.jobs_left))) <= 0:
                return []
            claimed = self._driver.claim(queue, wanted, token)
            self.jobs_left -= len(claimed)
            return claimed

        if jobs := claim_whole_groups(claim, size):
            self.claims.note_claim(queue, jobs)
        # A signal, or on SQLite a `pause` or a `cancel`, may have come during the claim.
        if self._is_stopping() or (jobs and not self._background.may_claim):
            self._unsettled.ended += [(job, RETURNED) for job in jobs]
            return []
        return jobs
