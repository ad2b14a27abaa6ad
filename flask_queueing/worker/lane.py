"""A lane sees one claim at a time through one thread of a child.

It has a thread of its own that never touches the store, so a store that hangs delays no timeout.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

from ..attempts.losses import Loss
from ..errors import WorkerLost
from ..format.outcomes import RETURNED, Ended, Returned
from ..format.stored import StoredJob
from .channel import Channel
from .child import Child
from .protocol import Claim, Entry, pack_claim
from .running import RunningJob
from .threads import start_thread

log = logging.getLogger("flask_queueing")

_START_WITHIN = 0.03  # seconds, after which the unstarted jobs of a claim go back
_LOOK_EVERY = 0.25  # seconds, for a request to cancel
_NEVER_BLOCKS = 4096  # bytes that fit any empty socket buffer


@dataclass(slots=True)
class LaneReport:
    """What a lane tells the supervisor."""

    lane: "Lane"
    ended: list[Ended] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)  # what was running when the child died
    free: bool = False
    has_news: bool = False  # The worker's record should show it soon.


class Lane:
    """Gives claims to one thread of a child, follows its journal, and enforces each timeout."""

    def __init__(
        self,
        name: str,
        child: Child,
        index: int,
        tell: Callable[[LaneReport], None],
        on_stuck: Callable[[], None],
    ) -> None:
        """`on_stuck` is called again and again, from when a job has outlasted its grace."""
        self.name = name
        self.child = child
        self.token: str | None = ""  # of the claim in hand: "" while starting up, None when free
        self.started_up = False
        self.last_token = ""  # of the latest claim that it was given
        self.current: RunningJob | None = None
        self._given_at: float | None = None  # until the child begins on the claim
        self._channel = Channel(child, index)
        self._tell, self._on_stuck = tell, on_stuck
        self._claims: SimpleQueue[tuple[list[StoredJob], float, bytes] | None] = SimpleQueue()
        self._unstarted: deque[StoredJob] = deque()
        start_thread("lane watcher", self._serve)

    @property
    def unanswered_for(self) -> float:
        given_at = self._given_at
        return 0 if given_at is None else time.monotonic() - given_at

    @property
    def has_hope(self) -> bool:
        """Whether it has a claim that may still end by itself."""
        return self.name in self.child.busy_since and not self.is_stuck

    @property
    def is_stuck(self) -> bool:
        current = self.current
        return current is not None and current.is_stuck

    def give(self, jobs: list[StoredJob]) -> None:
        self.token = self.last_token = jobs[0].token
        self._given_at, self.child.busy_since[self.name] = time.monotonic(), time.time()
        deadline = time.monotonic() + _START_WITHIN
        claim = pack_claim(Claim(jobs, deadline))
        if len(claim) <= _NEVER_BLOCKS:  # This saves the job the wake-up of another thread.
            self._channel.send(claim)
            claim = b""
        self._claims.put((jobs, deadline, claim))

    def cancel(self, job_id: str) -> None:
        if (current := self.current) and current.job.id == job_id:
            current.is_cancelled = True

    def close(self) -> None:
        self._claims.put(None)

    def _serve(self) -> None:
        self.started_up = self._channel.await_greeting()
        self._tell(LaneReport(self, free=True))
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
                log.exception("The worker has lost track of one of its processes, and replaces it.")
                self._give_up(report, error)
            if report.free:
                self.child.busy_since.pop(self.name, None)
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
                self._on_stuck()

    def _give_up(self, report: LaneReport, error: Exception) -> None:
        """Without the journal, any job of the claim may have run, and any may be to blame."""
        self.child.kill()
        self.child.exited.wait()
        jobs = [self.current.job] if self.current else []
        jobs += self._unstarted
        lost = WorkerLost(f"The worker lost track of the process that ran the job: {error!r}")
        report.lost = [Loss(job, Returned(solo=True) if len(jobs) > 1 else lost) for job in jobs]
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
