"""A lane that sees one claim at a time through one thread of a child."""

import time
from collections import deque
from collections.abc import Callable, Collection
from queue import SimpleQueue

from ..format.outcomes import RETURNED
from ..format.stored import StoredJob
from .child import Child
from .lane import Lane, LaneReport
from .protocol import Claim, Entry, pack_claim
from .running import RunningJob
from .threads import start_thread

_START_WITHIN = 0.03  # seconds, after which the unstarted jobs of a claim go back
_LOOK_EVERY = 0.25  # seconds, for a request to cancel
_NEVER_BLOCKS = 4096  # bytes that fit any empty socket buffer


class ThreadLane(Lane):
    """The child runs a claim's jobs in turn. Those that it has not started in time go back."""

    def __init__(
        self,
        child: Child,
        index: int,
        tell: Callable[[LaneReport], None],
        on_stuck: Callable[[bool], None],
    ) -> None:
        super().__init__(child, index, tell, on_stuck)
        self._token: str | None = None  # of the claim in hand
        self.current: RunningJob | None = None
        self._given_at: float | None = None  # until the child begins on the claim
        self._claims: SimpleQueue[tuple[list[StoredJob], float, bytes] | None] = SimpleQueue()
        self._unstarted: deque[StoredJob] = deque()
        start_thread("lane watcher", self._serve)

    @property
    def tokens(self) -> Collection[str]:
        return [self._token] if self._token else []

    @property
    def load(self) -> int:
        return 1 if self._token else 0

    @property
    def unanswered_for(self) -> float:
        given_at = self._given_at
        return 0 if given_at is None else time.monotonic() - given_at

    @property
    def has_hope(self) -> bool:
        current = self.current
        return self._index in self.child.busy_since and not (current and current.is_stuck)

    def running(self) -> list[RunningJob]:
        current = self.current
        return [current] if current else []

    def give(self, jobs: list[StoredJob]) -> None:
        self._token, self.child.busy_since[self._index] = jobs[0].token, time.time()
        self._given_at = self.last_given = time.monotonic()
        deadline = time.monotonic() + _START_WITHIN
        claim = pack_claim(Claim(jobs, deadline))
        if len(claim) <= _NEVER_BLOCKS:  # This saves the job the wake-up of another thread.
            self._channel.send(claim)
            claim = b""
        self._claims.put((jobs, deadline, claim))

    def take(self, report: LaneReport) -> None:
        super().take(report)
        if report.free:
            self._token = None

    def close(self) -> None:
        self._claims.put(None)

    def _serve(self) -> None:
        self.started_up = self._channel.await_greeting()
        self._tell(LaneReport(self))
        while given := self._claims.get():
            jobs, deadline, unsent = given
            self._unstarted.extend(jobs)
            if unsent:
                self._channel.send(unsent)
            self._follow(deadline)

    def _follow(self, deadline: float) -> None:
        while True:
            report = LaneReport(self)
            try:
                self._look(report, deadline)
            except Exception as error:
                self._give_up(report, error)
            if report.free:
                self.child.busy_since.pop(self._index, None)
                return self._tell(report)
            if report.ended or report.has_news:
                self._tell(report)

    def _look(self, report: LaneReport, deadline: float) -> None:
        """Wait until there may be news, and add it to the report."""
        alive = self._channel.wait(self._patience(deadline))
        now = time.monotonic()  # It is read before the journal. `Entry` explains why.
        for entry in self._channel.read():
            self._given_at, report.has_news = None, True
            self._note(entry, report)
        if not alive and not report.free:
            self._note_death(report)
        if report.free:
            self._hand_back(report, keep=0)
        elif now > deadline:
            self._hand_back(report, keep=0 if self._given_at is None else 1)
        if current := self.current:
            current.enforce(self.child, now)
            if current.is_stuck:
                self._on_stuck(False)

    def _give_up(self, report: LaneReport, error: Exception) -> None:
        jobs = [each.job for each in self.running()] + list(self._unstarted)
        report.lost = self._lose_track(jobs, error)
        self._unstarted.clear()
        self.current, self._given_at, report.free = None, None, True

    def _patience(self, deadline: float) -> float:
        if (left := deadline - time.monotonic()) > 0:
            return left
        if (current := self.current) and (left := current.deadline - time.monotonic()) > 0:
            return min(left, _LOOK_EVERY)
        return _START_WITHIN

    def _note(self, entry: Entry, report: LaneReport) -> None:
        current = self.current
        if entry.notice:
            if current:
                current.hear(entry.notice)
            return
        if current:
            report.ended.append((current.job, entry.ended or RETURNED))
            if current.is_interrupted:
                self.child.note_interrupted(current.seconds)
        if self._unstarted and not entry.over:
            self.current = RunningJob.started(self._unstarted.popleft(), entry.at, entry.timeout)
        else:
            self.current = None
        if entry.over:
            report.free = True

    def _note_death(self, report: LaneReport) -> None:
        current, self.current, self._given_at, report.free = self.current, None, None, True
        if current:
            report.lost = [current.lost_with(self.child, had_company=self.child.died_shared)]

    def _hand_back(self, report: LaneReport, keep: int) -> None:
        unstarted = list(self._unstarted)
        self._unstarted = deque(unstarted[:keep])
        report.ended += [(job, RETURNED) for job in unstarted[keep:]]
