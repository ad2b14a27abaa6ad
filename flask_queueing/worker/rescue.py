"""Taking over the jobs of workers that have died."""

import logging
import time
from collections import Counter
from functools import partial

from ..drivers.base import Transaction
from ..enqueue import report
from ..execute import Execution, Executor
from ..outcome import Ended, Outcome
from ..presence import WORKER, WorkerInfo, lane_of, worker_of
from ..settle import settle
from .heartbeat import Heartbeat

log = logging.getLogger("flask_queueing")

_REMEMBER_THE_DEAD = 86400  # so that a worker that was only frozen learns what has happened


class Rescuer:
    def __init__(self, executor: Executor, heartbeat: Heartbeat) -> None:
        self._executor, self._driver, self._heartbeat = executor, executor.driver, heartbeat
        self._search_at = 0.0

    def run(self) -> list[Ended]:
        for worker in self._driver.records(WORKER, WorkerInfo).values():
            if self._is_silent(worker) and self._driver.transact(
                partial(self._declare_dead, worker.id)
            ):
                log.warning("The worker %s on %s has gone silent.", worker.id, worker.host)
                self._search_at = 0
                self._driver.retire(worker.id)
        if time.monotonic() < self._search_at:
            return []
        ended = self._adopt_orphans()
        # Even with no new death, since another rescuer may have died halfway.
        self._search_at = time.monotonic() + self._heartbeat.retry_after
        return ended

    def may_find_work(self) -> bool:
        """Whether any job is held by a worker that has not been heard from since this one began."""
        holders = set(map(worker_of, self._driver.claimed().values())) - {self._heartbeat.id}
        workers = self._driver.records(WORKER, WorkerInfo) if holders else {}
        alive = {w.id for w in workers.values() if not w.dead and w.seen > self._heartbeat.started}
        return bool(holders - alive)

    def _is_silent(self, worker: WorkerInfo) -> bool:
        pulse = self._heartbeat.pulse
        limit = pulse.last - self._heartbeat.retry_after
        if worker.dead or max(worker.seen, pulse.since) >= limit:
            return False
        return self._driver.last_sign_of(worker.id) < limit

    def _declare_dead(self, worker_id: str, tx: Transaction) -> bool:
        worker = tx.get(WORKER + worker_id, WorkerInfo)
        if worker is None or not self._is_silent(worker):
            return False
        worker.dead, worker.jobs = True, []
        tx.put(WORKER + worker_id, worker, _REMEMBER_THE_DEAD)
        return True

    def _adopt_orphans(self) -> list[Ended]:
        driver, app = self._driver, self._executor.runtime.app
        claimed = driver.claimed()  # first: a worker registers before it claims
        alive = {w.id for w in driver.records(WORKER, WorkerInfo).values() if not w.dead}
        orphans = {
            job_id: token for job_id, token in claimed.items() if worker_of(token) not in alive
        }
        if not orphans:
            return []
        per_lane, ended = Counter(map(lane_of, orphans.values())), []
        jobs = [job for job in driver.jobs(orphans).values() if job.token == orphans[job.id]]
        for job in sorted(jobs, key=lambda job: (job.due, job.id)):
            if per_lane[lane_of(job.token)] > 1:
                # Any one of them may have been running. Claimed singly, the guilty one will show.
                outcome = Outcome("returned", solo=True)
            else:
                outcome = Execution(self._executor, job).judge_lost_worker(worker_of(job.token))
            ended.append((job, outcome))
        settled = settle(driver, ended, keep_hooks=False)
        report(app, (), settled.duplicates)
        return [(job, outcome) for job, outcome in ended if job.id not in settled.stale]
