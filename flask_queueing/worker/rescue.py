"""Taking over the jobs of workers that have died."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ..admin.roster import all_workers, with_last_beat
from ..app.announcements import announce_duplicates
from ..app.logs import log_stores
from ..attempts.losses import Loss, settle_losses
from ..attempts.retries import WorkerWentSilent
from ..attempts.setup import Setup
from ..drivers.base import Transaction
from ..drivers.sql.link import StoreLocked
from ..drivers.sql.stores import sidecar_of
from ..errors import StoreUnavailable
from ..format.outcomes import Ended, Returned
from ..format.presence import WORKER, WORKER_FILE, WorkerInfo
from ..format.stored import StoredJob
from ..format.tokens import Token, worker_of
from .heartbeat import UPTIME, Heartbeat
from .right_of_way import RightOfWay

log = logging.getLogger("flask_queueing")

_REMEMBER_THE_DEAD = 86400  # so that a worker that was only frozen learns what has happened
_WORKER_FILE_NAME = re.compile(WORKER_FILE + "[0-9a-f]{12}")


class Rescuer:
    """Declares silent workers dead, and settles the jobs that they held."""

    def __init__(self, setup: Setup, heartbeat: Heartbeat) -> None:
        self._setup, self._driver, self._heartbeat = setup, setup.connection.driver, heartbeat
        self._sidecar = sidecar_of(self._driver)
        self._right_of_way = RightOfWay(self._driver)
        self._search_at = 0.0
        self._ended: list[Ended] = []  # what has been settled, and not yet returned by `run`
        # For each worker and `seen`, when this process first read that, by its own clock.
        self._first_read: dict[tuple[str, float], float] = {}

    def run(self) -> list[Ended]:
        workers = all_workers(self._driver)
        beats = [(worker.id, worker.seen) for worker in workers]
        self._first_read = {beat: self._first_read.get(beat, time.monotonic()) for beat in beats}
        silent = list(filter(self._may_be_silent, workers))
        if silent or self._finds_orphans():
            stores = log_stores(self._setup.runtime, self._setup.connection)
            try:
                with self._right_of_way.taken(stores):
                    self._rescue(silent)
            except StoreUnavailable as error:  # A frozen attempt may be inside its commit.
                log.debug("%s", error)
                self._search_at = 0
        else:
            self._right_of_way.give_up()  # Another worker may have done the rescue meanwhile.
        ended, self._ended = self._ended, []
        return ended

    def may_find_work(self) -> bool:
        """Whether any job is held by a worker that has not been heard from since this one began."""
        holders = set(map(worker_of, self._driver.claimed().values())) - {self._heartbeat.id}
        workers = all_workers(self._driver) if holders else []
        since, until = self._heartbeat.started, self._driver.now() + self._heartbeat.retry_after
        alive = {w.id for w in workers if not w.dead and since < w.seen < until}
        return bool(holders - alive)

    def _finds_orphans(self) -> bool:
        """This searches now and then even if nobody dies, because a rescuer may die halfway."""
        if time.monotonic() < self._search_at:
            return False
        self._search_at = time.monotonic() + self._heartbeat.retry_after
        self._remove_leftover_files()
        return bool(self._orphans())

    def _rescue(self, silent: list[WorkerInfo]) -> None:
        """One worker or lane whose rows are locked does not hold up the rescue of the others."""
        errors: list[StoreUnavailable] = []
        for worker in silent:
            with self._collecting(errors):
                self._declare_dead(worker)
        for jobs in self._orphans_by_lane():
            with self._collecting(errors):
                self._ended += self._take_over(jobs)
        if errors:
            raise errors[0]

    @contextmanager
    def _collecting(self, errors: list[StoreUnavailable]) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            if self._sidecar and isinstance(error, StoreLocked):
                raise  # SQLite has one lock for everything.
            errors.append(error)

    def _may_be_silent(self, worker: WorkerInfo) -> bool:
        """Whether the store has taken heartbeats for long enough, and none from this worker."""
        uptime, lease = self._heartbeat.uptime, self._heartbeat.retry_after
        limit = uptime.last - lease
        if worker.dead or uptime.since >= limit:
            return False
        if worker.seen > uptime.last + lease:
            # The store's clock was ahead at that heartbeat, so only our own can tell its age.
            first_read = self._first_read.get((worker.id, worker.seen), time.monotonic())
            return time.monotonic() - first_read >= lease
        return worker.seen < limit

    def _declare_dead(self, worker: WorkerInfo) -> None:
        if self._driver.transact(partial(self._mark_if_still_silent, worker)):
            log.warning("The worker %s on %s has gone silent.", worker.id, worker.host)
            self._driver.retire(worker.id)
            self._remove_file(WORKER_FILE + worker.id)

    def _mark_if_still_silent(self, suspect: WorkerInfo, tx: Transaction) -> bool:
        if suspect.is_of_first_release:
            tx.load([UPTIME])  # While a frozen worker holds this row, none of 0.1.0 can be heard.
        if (stored := tx.get(WORKER + suspect.id, WorkerInfo)) is None:
            return False
        worker = with_last_beat(self._driver, stored)
        if not self._may_be_silent(worker):
            return False
        if abs(tx.now - worker.seen) < self._heartbeat.retry_after:
            return False  # It is our own last heartbeat that the clock has jumped away from.
        worker.dead, worker.jobs = True, []
        tx.put(WORKER + worker.id, worker, _REMEMBER_THE_DEAD)
        return True

    def _remove_leftover_files(self) -> None:
        """These belong to no living worker's record, say because the database was made anew."""
        if self._sidecar is None:
            return
        lease = self._heartbeat.retry_after
        in_use = {WORKER_FILE + worker_id for worker_id in self._undeclared()}
        for name in set(self._sidecar.names(WORKER_FILE)) - in_use:
            touched = self._sidecar.last_touched_at(name)
            is_old = touched is not None and abs(time.time() - touched) > lease
            if is_old and _WORKER_FILE_NAME.fullmatch(name):  # A new one is of a starting worker.
                self._remove_file(name)

    def _remove_file(self, name: str) -> None:
        if self._sidecar:
            with suppress(StoreUnavailable):  # It is another user's, in a sticky folder.
                self._sidecar.remove(name)

    def _undeclared(self) -> set[str]:
        """The ids of the workers that nobody has declared dead."""
        return {w.id for w in self._driver.records(WORKER, WorkerInfo).values() if not w.dead}

    def _orphans(self) -> dict[str, str]:
        """The id and the token of each job whose worker is dead or unknown."""
        claimed = self._driver.claimed()  # Read first, because a worker registers before it claims.
        alive = self._undeclared()
        return {job_id: token for job_id, token in claimed.items() if worker_of(token) not in alive}

    def _orphans_by_lane(self) -> list[list[StoredJob]]:
        orphans = self._orphans()
        jobs = self._driver.jobs(orphans).values() if orphans else []
        by_lane: defaultdict[tuple[str, str], list[StoredJob]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: (job.due, job.id)):
            if job.token == orphans[job.id]:
                worker, lane, _ = Token.parse(job.token)
                by_lane[worker, lane].append(job)
        return list(by_lane.values())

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
