"""A lane that sees one claim at a time through one thread of a child."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from queue import SimpleQueue
from typing import NamedTuple

from ..format.notices import Reserving
from ..format.outcomes import RETURNED, Ending, Failed, Returned
from ..format.stored import StoredJob
from .child import Child
from .lane import Lane, LaneReport
from .protocol import Claim, Entry, pack_claim
from .running import RunningJob
from .threads import start_thread

_KEEP_AHEAD_FOR = 0.25  # seconds, after which a claim that was made ahead is too old to start
_LOOK_EVERY = 0.25  # seconds, for a request to cancel
_MANY_JOBS = 100
_READ_ALONG_EVERY = 0.003  # seconds, in a claim that has so many
_NEVER_BLOCKS = 4096  # bytes that fit any empty socket buffer


class _Given(NamedTuple):
    """A claim on its way from the supervisor's main thread to the lane's own."""

    jobs: list[StoredJob]
    sent_with_deadline: float | None = None  # None if the child does not have it yet
    ahead_since: float | None = None  # None unless it came while the lane was busy


class ThreadLane(Lane):
    """The child runs a claim's jobs in turn. Those that it has not started in time go back.

    While it works on quick jobs, the lane may be given the next claim ahead. The lane keeps that
    one, and passes it on the moment that the child is free. If the claim in hand is cut short, by
    a slow job, a failure or a crash, the one ahead goes back too.
    """

    def __init__(
        self,
        child: Child,
        index: int,
        tell: Callable[[LaneReport], None],
        on_stuck: Callable[[bool], None],
        start_within: float = 0.08,
    ) -> None:
        """After `start_within` seconds, the unstarted jobs of a claim go back."""
        super().__init__(child, index, tell, on_stuck)
        self._start_within = start_within
        self._tokens: list[str] = []  # of the claim in hand, and of the one ahead
        self._claims: SimpleQueue[_Given | None] = SimpleQueue()
        self._current: list[RunningJob] = []  # one job, or those of a bulk group
        self._given_at: float | None = None  # until the child begins on the claim
        self._unstarted: deque[StoredJob] = deque()
        self._reserved_locks: dict[str, list[str]] = {}  # by job
        self._is_cut_short = False  # The claim has not run straight through.
        start_thread("lane watcher", self._serve)

    @property
    def tokens(self) -> Collection[str]:
        return self._tokens

    @property
    def load(self) -> int:
        return 1 if self._tokens else 0

    @property
    def can_take_one_ahead(self) -> bool:
        return len(self._tokens) == 1 and not self._is_cut_short

    @property
    def unanswered_for(self) -> float:
        given_at = self._given_at
        return 0 if given_at is None else time.monotonic() - given_at

    @property
    def has_hope(self) -> bool:
        return self._index in self.child.busy_since and not any(j.is_stuck for j in self._current)

    def running(self) -> list[RunningJob]:
        return self._current

    def give(self, jobs: list[StoredJob]) -> None:
        self._tokens.append(jobs[0].token)
        self.last_given = time.monotonic()
        if len(self._tokens) > 1:
            self._claims.put(_Given(jobs, ahead_since=self.last_given))
            return
        deadline = self._begin_claim()
        if len(claim := pack_claim(Claim(jobs, deadline))) <= _NEVER_BLOCKS:
            self._channel.send(claim)  # This saves the job the wake-up of another thread.
            self._claims.put(_Given(jobs, deadline))
        else:
            self._claims.put(_Given(jobs))

    def take(self, report: LaneReport) -> None:
        super().take(report)
        if report.gave_back_next:
            self._tokens.pop()
        if report.free:
            self._tokens.pop(0)

    def close(self) -> None:
        self._claims.put(None)

    def _begin_claim(self) -> float:
        """Returns the claim's deadline."""
        self.child.busy_since[self._index] = time.time()
        self._given_at, self._is_cut_short = time.monotonic(), False
        return self._given_at + self._start_within

    def _serve(self) -> None:
        self.started_up = self._channel.await_greeting()
        self._tell(LaneReport(self))
        while given := self._claims.get():
            if not self._may_start(given):
                self._tell(LaneReport(self, self._returned(given.jobs), gave_back_next=True))
                continue
            self._unstarted.extend(given.jobs)
            if (deadline := given.sent_with_deadline) is None:
                deadline = self._begin_claim()
                was_made_ahead = given.ahead_since is not None
                self._channel.send(pack_claim(Claim(given.jobs, deadline, was_made_ahead)))
            self._follow(deadline)

    def _may_start(self, given: _Given) -> bool:
        """If the worker was frozen, say, others may have taken over a claim that was made ahead."""
        if given.ahead_since is None:
            return True
        is_fresh = time.monotonic() - given.ahead_since < _KEEP_AHEAD_FOR
        return is_fresh and not self._is_cut_short and self.child.takes_claims

    def _follow(self, deadline: float) -> None:
        while True:
            report = LaneReport(self)
            try:
                self._look(report, deadline)
            except Exception as error:
                self._give_up(report, error)
            if report.free:
                self.child.busy_since.pop(self._index, None)
                self._reserved_locks = {}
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
        if not report.free and now > deadline and self._given_at is None:
            self._is_cut_short = True  # A job has turned out to be slow.
        if report.free or self._is_cut_short:
            self._hand_back(report)
        for running in self._current:
            running.enforce(self.child, now)
        if any(running.is_stuck for running in self._current):
            self._on_stuck(False)

    def _give_up(self, report: LaneReport, error: Exception) -> None:
        jobs = [each.job for each in self._current] + list(self._unstarted)
        report.lost = self._lose_track(jobs, error)
        self._unstarted.clear()
        self._current, self._given_at, report.free = [], None, True

    def _patience(self, deadline: float) -> float:
        if (left := deadline - time.monotonic()) > 0:
            # Reading along leaves little to read at the claim's end, while the child is waiting.
            return min(left, _READ_ALONG_EVERY) if len(self._unstarted) > _MANY_JOBS else left
        if self._current and (left := self._current[0].deadline - time.monotonic()) > 0:
            return min(left, _LOOK_EVERY)
        return self._start_within

    def _note(self, entry: Entry, report: LaneReport) -> None:
        if isinstance(entry.notice, Reserving):
            self._reserved_locks |= entry.notice.locks
        elif entry.notice:
            for running in self._current:
                running.hear(entry.notice)
        else:
            if self._current:
                self._note_endings(entry, report)
            self._current = self._start(entry) if self._unstarted and not entry.over else []
            report.free = entry.over

    def _note_endings(self, entry: Entry, report: LaneReport) -> None:
        first = self._current[0]
        if entry.ended is None:  # The child has found that the deadline had passed.
            report.ended += self._returned(each.job for each in self._current)
            return
        report.ended.append((first.job, entry.ended))
        if entry.ended_too:
            others = (each.job for each in self._current[1:])
            report.ended += zip(others, entry.ended_too, strict=True)
        if first.is_interrupted:
            self.child.note_interrupted(first.seconds)
        endings = (entry.ended, *entry.ended_too) if entry.over else ()
        if any(isinstance(ending.outcome, Failed | Returned) for ending in endings):
            self._is_cut_short = True  # What follows from that comes before the next claim.

    def _start(self, entry: Entry) -> list[RunningJob]:
        first = RunningJob.started(self._unstarted.popleft(), entry.at, entry.timeout)
        if not entry.starting_too:
            return [first]
        waiting = {job.id: job for job in self._unstarted}
        others = [waiting.pop(job_id) for job_id in entry.starting_too]
        self._unstarted = deque(waiting.values())
        group = [first, *(RunningJob.started(job, entry.at, entry.timeout) for job in others)]
        for running in group:
            running.is_in_a_group = True
        return group

    def _note_death(self, report: LaneReport) -> None:
        lost, self._current, self._given_at, report.free = self._current, [], None, True
        report.lost = [
            job.lost_with(self.child, had_company=self.child.died_shared) for job in lost
        ]

    def _hand_back(self, report: LaneReport) -> None:
        """Unless the claim has run straight through, the one ahead goes back with its rest."""
        if self._unstarted:
            report.ended += self._returned(self._unstarted)
            self._unstarted.clear()
        if self._is_cut_short and not self._claims.empty() and (given := self._claims.get()):
            report.ended += self._returned(given.jobs)
            report.gave_back_next = True

    def _returned(self, jobs: Iterable[StoredJob]) -> list[tuple[StoredJob, Ending]]:
        """The endings of jobs that go back unstarted. Once any do, no later job may pass them."""
        self._is_cut_short, locks = True, self._reserved_locks
        return [
            (job, Ending(Returned(), locks=locks[job.id]) if job.id in locks else RETURNED)
            for job in jobs
        ]
