"""What a worker has learnt from its lanes, and has not yet stored."""

from collections.abc import Callable, Collection

from ..app.announcements import announce_duplicates
from ..attempts.losses import Loss, settle_losses
from ..attempts.setup import Setup
from ..format.outcomes import Done, Ended, Returned
from ..format.stored import StoredJob
from ..format.tokens import worker_of
from ..rules.settling import Settled, settle

_SETTLE_LATER_FROM = 3  # So many plain successes are settled while the child works on.


class Unsettled:
    """Holds endings until the store has taken them, which can be long in an outage."""

    def __init__(self, setup: Setup, on_settled: Callable[[list[Ended]], None]) -> None:
        self._setup, self._driver, self._on_settled = setup, setup.connection.driver, on_settled
        self.ended: list[Ended] = []
        self.losses: list[Loss] = []
        self.hooks: list[StoredJob] = []  # calls of `failed()` that are claimed, and have to run
        self.suspects: list[StoredJob] = []  # claimed jobs that wait for a process of their own
        self._has_queued = False

    def __bool__(self) -> bool:
        return bool(self.ended or self.losses or self.hooks or self.suspects)

    @property
    def can_wait(self) -> bool:
        """Whether the next claim should be given out first."""
        if self.losses or len(self.ended) < _SETTLE_LATER_FROM:
            return False
        return all(isinstance(ending.outcome, Done) for _, ending in self.ended)

    def take_has_queued(self) -> bool:
        """Whether settling has queued new jobs since the last call."""
        has_queued, self._has_queued = self._has_queued, False
        return has_queued

    def settle(self) -> bool:
        """True if there was anything to settle."""
        if not (self.ended or self.losses):
            return False
        if self.losses:
            settled, stored = settle_losses(self._setup, self.losses, keep_hooks=True)
            self.losses = []
            self._follow_up(settled, stored)
        if self.ended:
            settled = settle(self._driver, self.ended)
            ended, self.ended = self.ended, []
            if settled.stale:
                ended = [item for item in ended if item[0].id not in settled.stale]
            self._follow_up(settled, ended)
        return True

    def find_strays(self, worker_id: str, tokens_in_use: Collection[str | None]) -> None:
        """A claim may have gone through while its reply was lost. Hand such jobs back."""
        known = {job.id for job, _ in self.ended}
        known.update(loss.job.id for loss in self.losses)
        known.update(job.id for job in self.hooks + self.suspects)
        strays = {
            job_id: token
            for job_id, token in self._driver.claimed().items()
            if worker_of(token) == worker_id and token not in tokens_in_use and job_id not in known
        }
        # A Redis that has lost its latest writes also shows jobs that have run and been settled.
        jobs = self._driver.jobs(strays).values()
        self.losses += [Loss(job, Returned()) for job in jobs if job.token == strays[job.id]]

    def _follow_up(self, settled: Settled, stored: list[Ended]) -> None:
        self.hooks += settled.hooks
        self._has_queued |= settled.has_queued
        announce_duplicates(self._setup.runtime.app, settled.duplicates)
        self._on_settled(stored)
