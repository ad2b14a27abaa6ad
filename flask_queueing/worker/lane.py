"""What the two kinds of lane have in common: a thread of a child, and a child's event loop."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..attempts.losses import Loss
from ..errors import WorkerLost
from ..format.outcomes import Ended, Failed, Returned
from ..format.stored import StoredJob
from .channel import Channel
from .child import Child
from .running import RunningJob

log = logging.getLogger("flask_queueing")


@dataclass(slots=True)
class LaneReport:
    """What a lane tells the supervisor."""

    lane: "Lane"
    ended: list[Ended] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)  # what was running when the child died
    free: bool = False  # A thread has finished with its claim.
    gave_back_next: bool = False  # It has not begun on the claim that it was given ahead.
    has_news: bool = False  # The worker's record should show it soon.
    plain_classes: list[str] = field(default_factory=list)  # An event loop has declined these.


class Lane(ABC):
    """Gives jobs to a child, follows its journal, and enforces each timeout.

    It has a thread of its own that never touches the store, so a store that hangs delays no
    timeout. `give`, `take` and what they change belong to the supervisor's main thread.
    """

    def __init__(
        self,
        child: Child,
        index: int,
        tell: Callable[[LaneReport], None],
        on_stuck: Callable[[bool], None],
    ) -> None:
        """`on_stuck` is called again and again, from when a job has outlasted its grace.

        Its argument says whether that job keeps all the others from running.
        """
        self.child, self._index = child, index
        self.started_up = False
        self.last_given = 0.0  # by `time.monotonic`
        self._channel = Channel(child, index)
        self._tell, self._on_stuck = tell, on_stuck
        self._with_errors: set[str] = set()

    @property
    @abstractmethod
    def tokens(self) -> Collection[str]:
        """Those of the claims that it has in hand."""

    @property
    @abstractmethod
    def load(self) -> int:
        """How many of the worker's places it takes up."""

    @property
    @abstractmethod
    def has_hope(self) -> bool:
        """Whether it has a job that may still end by itself."""

    @abstractmethod
    def running(self) -> list[RunningJob]: ...

    @abstractmethod
    def give(self, jobs: list[StoredJob]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @property
    def can_take_one_ahead(self) -> bool:
        """Whether it may be given its next claim while it is busy."""
        return False

    @property
    def unanswered_for(self) -> float:
        """For how long the child has not begun on what it was given."""
        return 0

    def take(self, report: LaneReport) -> None:
        """The supervisor has received this report."""
        for job, ending in report.ended:
            if isinstance(ending.outcome, Failed) and ending.outcome.has_hook:
                self._with_errors.add(job.id)

    def hands_over_error_of(self, job_id: str) -> bool:
        """Whether the child has the exception of this job, whose `failed()` is to run now."""
        has_it = job_id in self._with_errors
        self._with_errors.discard(job_id)
        return has_it

    def _lose_track(self, jobs: list[StoredJob], error: Exception) -> list[Loss]:
        """Without the journal, any of the jobs may have run, and any may be to blame."""
        log.exception("The worker has lost track of one of its processes, and replaces it.")
        self.child.kill()
        self.child.exited.wait()
        lost = WorkerLost(f"The worker lost track of the process that ran the job: {error!r}")
        return [Loss(job, Returned(solo=True) if len(jobs) > 1 else lost) for job in jobs]
