"""A lane that sees many `async def` jobs at once through a child's event loop."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from queue import SimpleQueue

from ..format.outcomes import RETURNED
from ..format.stored import StoredJob
from .child import Child
from .lane import Lane, LaneReport
from .protocol import Claim, Entry, pack_claim
from .running import GRACE, RunningJob
from .threads import start_thread

_LOOK_EVERY = 0.05
_SEND_EVERY = 0.002  # seconds, while the socket has not taken all of a claim
_BEHIND_AFTER = 0.2  # seconds in which the loop has not come round
_BLOCKED_AFTER = 1
_ANSWER_WITHIN = 5


class TaskLane(Lane):
    """A job's clock stops while it cannot run because of another job."""

    def __init__(
        self, child: Child, tell: Callable[[LaneReport], None], on_stuck: Callable[[bool], None]
    ) -> None:
        super().__init__(child, 0, tell, on_stuck)
        assert child.page is not None
        self._page = child.page
        self.is_blocked = False  # It should get no more jobs for now.
        # Each job's id and token. An id can come twice, if a Redis has lost the first claim.
        self._in_hand: set[tuple[str, str]] = set()
        self._unstarted: deque[StoredJob] = deque()
        self._running: dict[int, RunningJob] = {}  # by the number that the child has given it
        self._unsent = bytearray()
        self._sending = threading.Lock()
        self._bell: SimpleQueue[bool] = SimpleQueue()  # False closes the lane.
        self._swept = self._woke = self._saw_a_job_run = 0.0
        start_thread("lane watcher", self._serve)

    @property
    def tokens(self) -> Collection[str]:
        return {token for _, token in self._in_hand}

    @property
    def load(self) -> int:
        return len(self._in_hand)

    @property
    def has_hope(self) -> bool:
        """Jobs that stand in line may be waiting for just what a stuck one holds."""
        jobs = self.running()
        return bool(self._unstarted) or any(not (job.is_stuck or job.is_in_line) for job in jobs)

    def running(self) -> list[RunningJob]:
        return list(self._running.values())

    def give(self, jobs: list[StoredJob]) -> None:
        self.last_given = time.monotonic()
        self._in_hand.update((job.id, job.token) for job in jobs)
        self._unstarted.extend(jobs)
        self._send(pack_claim(Claim(jobs, 0)))
        if self._bell.empty():
            self._bell.put(True)

    def take(self, report: LaneReport) -> None:
        super().take(report)
        for job, _ in report.ended:
            self._in_hand.remove((job.id, job.token))
        for loss in report.lost:
            self._in_hand.remove((loss.job.id, loss.job.token))

    def close(self) -> None:
        self._bell.put(False)

    def _send(self, data: bytes = b"") -> None:
        """This never waits, because a job may be blocking the loop that would read it."""
        with self._sending:
            self._unsent += data
            del self._unsent[: self._channel.send_what_fits(self._unsent)]

    def _serve(self) -> None:
        self.started_up = self._channel.await_greeting()
        self._tell(LaneReport(self))
        while self._bell.get():
            self._swept = self._woke = self._saw_a_job_run = time.monotonic()
            self.child.busy_since[0] = time.time()
            while self._running or self._unstarted:
                self._follow()
            self.is_blocked = False
            del self.child.busy_since[0]

    def _follow(self) -> None:
        report = LaneReport(self)
        try:
            self._look(report)
        except Exception as error:
            jobs = [each.job for each in self._take_running()] + self._take_unstarted()
            report.lost = self._lose_track(jobs, error)
        if report.ended or report.lost or report.has_news:
            self._tell(report)

    def _look(self, report: LaneReport) -> None:
        alive = self._channel.wait(_SEND_EVERY if self._unsent else _LOOK_EVERY)
        if self._unsent:
            self._send()
        for entry in self._channel.read():
            self._note(entry, report)
        if not alive:
            jobs = self._take_running()
            report.lost = [job.lost_with(self.child, had_company=len(jobs) > 1) for job in jobs]
            report.ended += [(job, RETURNED) for job in self._take_unstarted()]
        elif (now := time.monotonic()) - self._swept >= _LOOK_EVERY:
            was_blocked = self.is_blocked
            self._sweep(now)
            report.has_news |= was_blocked != self.is_blocked

    def _note(self, entry: Entry, report: LaneReport) -> None:
        if entry.notice:
            if running := self._running.get(entry.task):
                running.hear(entry.notice)
                report.has_news = True
        elif entry.ended:
            running = self._running.pop(entry.task)
            report.ended.append((running.job, entry.ended))
            if running.is_interrupted:
                self.child.note_interrupted(running.seconds)
            if entry.is_plain:
                report.plain_classes.append(running.job.read_payload().job)
        else:
            job = self._unstarted.popleft()
            self._running[entry.task] = RunningJob.started(job, entry.at, entry.timeout)

    def _sweep(self, now: float) -> None:
        """Enforce the timeouts, and see whether the loop is still turning."""
        passed, self._swept = now - self._swept, now
        behind_for = now - max(self._page.ticked, self._woke)
        is_behind, self.is_blocked = behind_for > _BEHIND_AFTER, behind_for > _BLOCKED_AFTER
        has_the_loop = self._running.get(self._page.task)
        is_any_stuck = False
        for job in self._running.values():
            if job is not has_the_loop and (is_behind or job.is_in_line):
                job.deadline += passed
            if now >= job.deadline or job.is_cancelled:
                job.enforce(self.child, now)
                is_any_stuck |= job.is_stuck
        if is_any_stuck:
            self._on_stuck(self.is_blocked and has_the_loop is not None and has_the_loop.is_stuck)
        if has_the_loop or not self.is_blocked:
            self._saw_a_job_run = now
        elif now - self._saw_a_job_run > self._longest_timeout() + GRACE:
            self.child.put_down()  # A callback blocks the loop, and nobody knows whose it is.

    def _longest_timeout(self) -> float:
        return max((job.timeout for job in self._running.values()), default=_ANSWER_WITHIN)

    def _take_running(self) -> list[RunningJob]:
        jobs, self._running = self.running(), {}
        return jobs

    def _take_unstarted(self) -> list[StoredJob]:
        return [self._unstarted.popleft() for _ in range(len(self._unstarted))]
