"""What a supervisor knows of a job that has started, and what it does when the time is up."""

import time
from dataclasses import dataclass

from ..attempts.losses import Loss
from ..errors import JobTimedOut, WorkerLost
from ..format.notices import AtCheckpoint, AtStep, InCircuit, InLine, LastSeen, Notice, Progress
from ..format.outcomes import Cancelled, Returned
from ..format.presence import ShownJob
from ..format.stored import StoredJob
from ..support.text import duration
from .child import Child
from .protocol import Order

GRACE = 2  # seconds in which an interrupted job has to end


@dataclass(slots=True)
class RunningJob:
    """A job that a child has started, and has not been seen to end."""

    job: StoredJob
    since: float  # by `time.monotonic`, like the deadline
    timeout: float
    deadline: float  # for its timeout at first, and for its grace once it has been interrupted
    progress: tuple[float, float] | None = None
    progress_message: str = ""
    step: str = ""
    circuits: tuple[InCircuit, ...] = ()
    last_seen: str = ""  # its stack at the timeout
    is_in_a_group: bool = False
    is_in_line: bool = False
    is_cancelled: bool = False
    is_interrupted: bool = False
    is_stuck: bool = False  # It has outlasted its grace, so only a kill will end it.

    @classmethod
    def started(cls, job: StoredJob, at: float, timeout: float) -> "RunningJob":
        return cls(job, at, timeout, at + timeout)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    def hear(self, notice: Notice) -> None:
        match notice:
            case Progress(done=done, total=total, message=message):
                self.progress, self.progress_message = (done, total), message
            case AtStep(name=name):
                self.step = name
            case AtCheckpoint(at=at) if not self.is_interrupted:
                self.deadline = at + self.timeout
            case InCircuit():
                self.circuits += (notice,)
            case LastSeen(stack=stack):
                self.last_seen = stack
            case InLine(is_waiting=is_waiting):
                self.is_in_line = is_waiting

    def enforce(self, child: Child, now: float) -> None:
        """Interrupt it if it is due, and give up on it once its grace has passed as well."""
        if self.is_interrupted:
            self.is_stuck = self.is_stuck or now >= self.deadline
        elif self.is_cancelled or now >= self.deadline:
            # RQ would take an interruption for the job's own error, and has had its own timeout.
            if self.job.read_payload().foreign:
                self.is_interrupted = self.is_stuck = True
            elif child.order(Order(self.job.id, self.job.token, self.is_cancelled)):
                self.is_interrupted, self.deadline = True, now + GRACE
            elif now >= self.deadline + GRACE:  # The child does not even read its orders.
                self.is_interrupted = self.is_stuck = True

    def shown(self, now: float) -> ShownJob:
        job, name = self.job, self.job.read_payload().name
        details = self.progress, self.step, self.progress_message
        return ShownJob(job.id, name, job.queue, now - self.seconds, *details)

    def lost_with(self, child: Child, *, had_company: bool) -> Loss:
        cause = self._cause_of_loss(child, had_company)
        return Loss(self.job, cause, time.time() - self.seconds, self.seconds, self.circuits)

    def _cause_of_loss(self, child: Child, had_company: bool) -> Exception | Returned | Cancelled:
        if self.is_cancelled:
            return Cancelled()
        if self.is_in_a_group and (self.is_interrupted or not (child.killed or had_company)):
            return Returned(largest_group=1)  # The guilty job will show when it runs alone.
        if self.is_interrupted:
            limit = duration(self.timeout, exact=True)
            error = JobTimedOut(f"The job was killed at its timeout of {limit}.")
            if self.last_seen:
                error.add_note(f"It was here (most recent call last):\n{self.last_seen}")
            return error
        if child.killed:
            return Returned()
        if had_company:
            return Returned(solo=True)  # The guilty job will show when it runs alone.
        return WorkerLost(f"The process that ran the job {child.cause_of_death}.")
