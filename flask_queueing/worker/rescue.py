"""Taking over the jobs of workers that have died."""

import logging
import time
from collections import defaultdict
from functools import partial

from ..app.announcements import announce_duplicates
from ..attempts.attempt import Setup
from ..attempts.losses import Loss, settle_losses
from ..attempts.retries import WorkerWentSilent
from ..drivers.base import Transaction
from ..errors import StoreUnavailable
from ..format.outcomes import Ended, Returned
from ..format.presence import WORKER, WorkerInfo
from ..format.stored import StoredJob
from ..format.tokens import Token, worker_of
from .heartbeat import Heartbeat

log = logging.getLogger("flask_queueing")

_REMEMBER_THE_DEAD = 86400  # so that a worker that was only frozen learns what has happened


class Rescuer:
    """Declares silent workers dead, and settles the jobs that they held."""

    def __init__(self, setup: Setup, heartbeat: Heartbeat) -> None:
        self._setup, self._driver, self._heartbeat = setup, setup.connection.driver, heartbeat
        self._search_at = 0.0
        # For each worker and `seen`, when this process first read that, by its own clock.
        self._first_read: dict[tuple[str, float], float] = {}

    def run(self) -> list[Ended]:
        workers = self._driver.records(WORKER, WorkerInfo).values()
        beats = [(worker.id, worker.seen) for worker in workers]
        self._first_read = {beat: self._first_read.get(beat, time.monotonic()) for beat in beats}
        for worker in filter(self._may_be_silent, workers):
            if self._driver.transact(partial(self._declare_dead, worker.id)):
                log.warning("The worker %s on %s has gone silent.", worker.id, worker.host)
                self._search_at = 0
                self._driver.retire(worker.id)
        if time.monotonic() < self._search_at:
            return []
        # Search again later even if nobody dies, because another rescuer may die halfway.
        self._search_at = time.monotonic() + self._heartbeat.retry_after
        return self._adopt_orphans()

    def may_find_work(self) -> bool:
        """Whether any job is held by a worker that has not been heard from since this one began."""
        holders = set(map(worker_of, self._driver.claimed().values())) - {self._heartbeat.id}
        workers = self._driver.records(WORKER, WorkerInfo) if holders else {}
        since, until = self._heartbeat.started, self._driver.now() + self._heartbeat.retry_after
        alive = {w.id for w in workers.values() if not w.dead and since < w.seen < until}
        return bool(holders - alive)

    def _may_be_silent(self, worker: WorkerInfo) -> bool:
        """Whether the store has taken heartbeats for long enough, and none from this worker."""
        uptime, lease = self._heartbeat.uptime, self._heartbeat.retry_after
        limit = uptime.last - lease
        if worker.dead or uptime.since >= limit:
            return False
        if worker.seen > uptime.last + lease:
            # The store's clock was ahead at that heartbeat, so only our own can tell its age.
            first_read = self._first_read.get((worker.id, worker.seen), time.monotonic())
            if time.monotonic() - first_read < lease:
                return False
        elif worker.seen >= limit:
            return False
        return not limit <= self._driver.last_sign_of(worker.id) <= uptime.last + lease

    def _declare_dead(self, worker_id: str, tx: Transaction) -> bool:
        worker = tx.get(WORKER + worker_id, WorkerInfo)
        if worker is None or not self._may_be_silent(worker):
            return False
        if abs(tx.now - worker.seen) < self._heartbeat.retry_after:
            return False  # It is our own last heartbeat that the clock has jumped away from.
        worker.dead, worker.jobs = True, []
        tx.put(WORKER + worker_id, worker, _REMEMBER_THE_DEAD)
        return True

    def _adopt_orphans(self) -> list[Ended]:
        driver = self._driver
        claimed = driver.claimed()  # Read first, because a worker registers before it claims.
        alive = {w.id for w in driver.records(WORKER, WorkerInfo).values() if not w.dead}
        orphans = {
            job_id: token for job_id, token in claimed.items() if worker_of(token) not in alive
        }
        if not orphans:
            return []
        jobs = [job for job in driver.jobs(orphans).values() if job.token == orphans[job.id]]
        by_lane: defaultdict[tuple[str, str], list[StoredJob]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: (job.due, job.id)):
            worker, lane, _ = Token.parse(job.token)
            by_lane[worker, lane].append(job)
        ended = []
        for held in by_lane.values():
            try:
                ended += self._take_over(held)
            except StoreUnavailable as error:  # A frozen attempt may be inside its commit.
                log.debug("%s", error)
                self._search_at = 0
        return ended

    def _take_over(self, jobs: list[StoredJob]) -> list[Ended]:
        """Settle the jobs that one lane held."""
        if len(jobs) > 1:
            # Any one of them may have been running. Claimed singly, the guilty one will show.
            losses = [Loss(job, Returned(solo=True)) for job in jobs]
        else:
            losses = [Loss(jobs[0], WorkerWentSilent(worker_of(jobs[0].token)))]
        settled, stored = settle_losses(self._setup, losses, keep_hooks=False)
        announce_duplicates(self._setup.runtime.app, settled.duplicates)
        return stored
