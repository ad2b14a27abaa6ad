"""A lane sees one claim at a time through one thread of a child.

It has a thread of its own that never touches the store, so a store that hangs delays no timeout.
"""

import logging
import os
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from ..attempts.losses import Loss
from ..errors import JobTimedOut, WorkerLost
from ..format.notices import AtCheckpoint, AtStep, InCircuit, Notice, Progress
from ..format.outcomes import RETURNED, Cancelled, Ended, Returned
from ..format.presence import ShownJob
from ..format.stored import StoredJob
from ..support.text import duration
from .child import Child
from .protocol import Claim, Entry, decode_journal, greeting, pack_claim
from .threads import start_thread

log = logging.getLogger("flask_queueing")

_START_WITHIN = 0.03  # seconds, after which the unstarted jobs of a claim go back
_LONGEST_SLEEP = 3600
_NEVER_BLOCKS = 4096  # bytes that fit any empty socket buffer


@dataclass(slots=True)
class RunningJob:
    """The job that a lane has started, and has not seen end."""

    job: StoredJob
    since: float  # by `time.monotonic`
    timeout: float
    progress: tuple[float, float] | None = None
    progress_message: str = ""
    step: str = ""
    checkpoint: float = 0  # when it last reached one, by `time.monotonic`
    circuits: tuple[InCircuit, ...] = ()
    killed_for: str = ""  # "timeout" or "cancel"

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    @property
    def time_left(self) -> float:
        """Each checkpoint starts the timeout afresh."""
        return max(self.since, self.checkpoint) + self.timeout - time.monotonic()

    def hear(self, notice: Notice) -> None:
        match notice:
            case Progress(done=done, total=total, message=message):
                self.progress, self.progress_message = (done, total), message
            case AtStep(name=name):
                self.step = name
            case AtCheckpoint(at=at):
                self.checkpoint = at
            case InCircuit():
                self.circuits += (notice,)

    def shown(self, now: float) -> ShownJob:
        job, name = self.job, self.job.read_payload().name
        details = self.progress, self.step, self.progress_message
        return ShownJob(job.id, name, job.queue, now - self.seconds, *details)

    def lost_to(self, cause: BaseException | Returned | Cancelled) -> Loss:
        return Loss(self.job, cause, time.time() - self.seconds, self.seconds, self.circuits)


@dataclass(slots=True)
class LaneReport:
    """What a lane tells the supervisor."""

    lane: "Lane"
    ended: list[Ended] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)  # what was running when the child died
    free: bool = False


class Lane:
    """Gives claims to one thread of a child, follows its journal, and kills it at a timeout."""

    def __init__(
        self, name: str, child: Child, index: int, tell: Callable[[LaneReport], None]
    ) -> None:
        self.name = name
        self.child = child
        self.token: str | None = ""  # of the claim in hand: "" while starting up, None when free
        self.started_up = False
        self.last_token = ""  # of the latest claim that it was given
        self.current: RunningJob | None = None
        self._given_at: float | None = None  # until the child begins on the claim
        self._socket, self._journal = child.channels[index]
        self._tell = tell
        self._claims: SimpleQueue[tuple[list[StoredJob], float, bytes] | None] = SimpleQueue()
        self._unstarted: deque[StoredJob] = deque()
        self._partial_line = bytearray()
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket.fileno(), selectors.EVENT_READ)
        self._selector.register(child.exit_signal, selectors.EVENT_READ)
        start_thread("lane watcher", self._serve)

    @property
    def unanswered_for(self) -> float:
        given_at = self._given_at
        return 0 if given_at is None else time.monotonic() - given_at

    def give(self, jobs: list[StoredJob]) -> None:
        self.token = self.last_token = jobs[0].token
        self._given_at, self.child.busy_since[self.name] = time.monotonic(), time.time()
        deadline = time.monotonic() + _START_WITHIN
        claim = pack_claim(Claim(jobs, deadline))
        if len(claim) <= _NEVER_BLOCKS:  # This saves the job the wake-up of another thread.
            self._send(claim)
            claim = b""
        self._claims.put((jobs, deadline, claim))

    def cancel(self, job_id: str) -> None:
        if (current := self.current) and current.job.id == job_id:
            current.killed_for = "cancel"
            self.child.kill()

    def close(self) -> None:
        self._claims.put(None)

    def _serve(self) -> None:
        self._await_greeting()
        self._tell(LaneReport(self, free=True))
        while given := self._claims.get():
            jobs, deadline, unsent = given
            self._unstarted.extend(jobs)
            if unsent:
                self._send(unsent)
            self._follow(deadline)

    def _await_greeting(self) -> None:
        heard = b""
        while b"\n" not in heard:
            if not self._wait(_LONGEST_SLEEP):
                return
            heard += b"".join(self._journal_chunks())
        if heard == greeting():
            self.started_up = True
        else:
            self.child.speaks_another_version = True
            self.child.put_down()

    def _send(self, claim: bytes) -> None:
        with suppress(OSError):  # `_follow` finds out about a dead child.
            self._socket.sendall(claim)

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
            self._tell(report)

    def _look(self, report: LaneReport, deadline: float) -> None:
        """Wait until there may be news, and add it to the report."""
        alive = self._wait(self._patience(deadline))
        now = time.monotonic()  # It is read before the journal. `Entry` explains why.
        for entry in self._read_journal():
            self._given_at = None
            self._note(entry, report)
        if not alive and not report.free:
            self._note_death(report)
        if report.free:
            self._hand_back(report, keep=0)
        elif now > deadline:
            self._hand_back(report, keep=0 if self._given_at is None else 1)
        if (current := self.current) and current.time_left < 0:
            current.killed_for = current.killed_for or "timeout"
            self.child.kill()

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
        if (current := self.current) and not current.killed_for:
            return min(current.time_left, _LONGEST_SLEEP)
        return _START_WITHIN

    def _wait(self, seconds: float) -> bool:
        """Sleep until the child rings. False if it has died."""
        if self._selector.select(seconds) and not self.child.exited.is_set():
            rings = b""
            with suppress(OSError):
                rings = self._socket.recv(4096)
            if not rings and not self.child.exited.wait(1):
                self.child.put_down()  # It has closed its end, and lives on.
        return not self.child.exited.is_set()

    def _journal_chunks(self) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            while chunk := os.read(self._journal, 65536):
                yield chunk

    def _read_journal(self) -> list[Entry]:
        entries = []
        for chunk in self._journal_chunks():
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                entries += decode_journal(self._partial_line + lines)
                self._partial_line.clear()
            self._partial_line += rest
        return entries

    def _note(self, entry: Entry, report: LaneReport) -> None:
        current = self.current
        if entry.notice:
            if current:
                current.hear(entry.notice)
            return
        if current:
            report.ended.append((current.job, entry.ended or RETURNED))
        starts = not entry.over and self._unstarted
        self.current = (
            RunningJob(self._unstarted.popleft(), entry.at, entry.timeout) if starts else None
        )
        if entry.over:
            report.free = True

    def _note_death(self, report: LaneReport) -> None:
        current, self.current, self._given_at, report.free = self.current, None, None, True
        if current:
            report.lost = [current.lost_to(self._cause_of_loss(current))]

    def _cause_of_loss(self, current: RunningJob) -> Exception | Returned | Cancelled:
        if current.killed_for == "timeout":
            limit = duration(current.timeout, exact=True)
            return JobTimedOut(f"The job was killed at its timeout of {limit}.")
        if self.child.killed:
            return Cancelled() if current.killed_for else Returned()
        if self.child.died_shared:
            return Returned(solo=True)  # The guilty job will show when each has run alone.
        return WorkerLost(f"The process that ran the job {self.child.cause_of_death}.")

    def _hand_back(self, report: LaneReport, keep: int) -> None:
        unstarted = list(self._unstarted)
        self._unstarted = deque(unstarted[:keep])
        report.ended += [(job, RETURNED) for job in unstarted[keep:]]
