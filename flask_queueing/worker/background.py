"""The threads beside the supervisor's loop: heartbeat, upkeep, and listening for new jobs."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from ..admin.admin import Admin
from ..admin.requests import Requests
from ..attempts.setup import Setup
from ..drivers.sql.link import StoreLocked
from ..drivers.sql.stores import impatient, on_kept_connection
from ..errors import QueueError, StoreUnavailable
from ..format.outcomes import (
    Cancelled,
    Done,
    Ended,
    EndedByRq,
    Ending,
    Failed,
    Retry,
    Returned,
    Skipped,
    Snoozed,
)
from ..format.presence import CANCEL, WorkerInfo
from ..monitoring.recorder import Recorder
from .frugality import Frugality
from .heartbeat import Heartbeat
from .output import Output
from .pool import Pool
from .rescue import Rescuer
from .right_of_way import is_held, remove_expired_holds
from .routine import Chore, Routine
from .threads import start_thread
from .upkeep import Upkeep

log = logging.getLogger("flask_queueing")

_FINISHED = (Done, Skipped, EndedByRq)
_COUNTED = (*_FINISHED, Retry, Snoozed, Failed)
_FLUSH_METRICS_EVERY = 2
_SHOW_WITHIN = 0.2  # seconds until a slow job, or its progress, is in the worker's record


class Background:
    """Starts and stops a worker's side threads, and keeps its counts and metrics."""

    def __init__(
        self,
        setup: Setup,
        queues: list[str],
        pool: Pool,
        output: Output,
        wake: Callable[[str], None],
        describe: Callable[[WorkerInfo], None],
    ) -> None:
        """`describe` adds what only the supervisor knows to each heartbeat."""
        self._describe_supervisor = describe
        self._app, self._driver = setup.runtime.app, setup.connection.driver
        self._pool, self._output, self._wake = pool, output, wake
        self._process = psutil.Process()
        self._done = self._failed = 0
        self._stopped = threading.Event()
        self._metrics = Recorder()
        self._heartbeat = Heartbeat(
            self._driver, setup.runtime.settings.retry_after, queues, self._describe
        )
        interval = self._heartbeat.interval
        self._rescuer = Rescuer(setup, self._heartbeat)
        self._upkeep = Upkeep(setup, interval)
        self._admin = Admin(setup.runtime, setup.connection)
        self._requests = self._admin.requests
        others = set(setup.runtime.connections.all_tables()) - {self._driver}
        self._requests_elsewhere = list(map(Requests, others))
        frugality = Frugality(setup)
        # The heartbeat and cancelling need no lock that others hold. They have a thread and a
        # connection to themselves, so that no slow chore can delay them.
        self._beat = Chore(self._send_heartbeat, interval)
        self._beats = Routine(
            self._beat,
            Chore(self._kill_cancelled_jobs, interval),
            setting=partial(on_kept_connection, self._driver),
        )
        # Claims may be waiting for these two, so they do not queue up behind the other chores.
        self._store_requests = Chore(self._carry_out_requests, interval)
        self._urgent = Routine(
            self._store_requests, Chore(self._rescue, interval), setting=frugality.for_a_chore
        )
        self._chores = Routine(
            Chore(self._flush_metrics, _FLUSH_METRICS_EVERY),
            Chore(frugality.close_the_apps_connections, interval),
            *self._upkeep.chores,
            setting=frugality.for_a_chore,
        )

    @property
    def id(self) -> str:
        return self._heartbeat.id

    @property
    def restart_mark(self) -> float:
        return self._heartbeat.restart_mark or 0

    @property
    def shows_it_takes_jobs(self) -> bool:
        return self._heartbeat.shows_it_takes_jobs

    @property
    def may_claim(self) -> bool:
        if not self._heartbeat.is_fresh:
            return False
        if self._requests.waiting():
            self._urgent.hurry(self._store_requests, 0.05)
            return False
        return not any(map(is_held, self._requests_elsewhere))

    def start(self) -> None:
        with suppress(StoreLocked):
            self._carry_out_requests()  # A restart that has been waiting is not for this worker.
        self._beats.start()
        try:
            self._urgent.start()
            self._chores.start()
        except BaseException:
            self.stop(leave=True)
            raise
        start_thread("listener", self._listen)

    def stop(self, *, leave: bool) -> None:
        """A worker that may hold jobs must not `leave`: its silence gets them rescued."""
        for routine in (self._chores, self._urgent, self._beats):
            routine.stop()
        self._stopped.set()
        if leave:
            with suppress(QueueError), impatient(self._driver, seconds=2):
                self._metrics.flush(self._driver)
                self._upkeep.free_locks.work()
            with suppress(QueueError):
                self._heartbeat.leave()

    def expects_work(self) -> bool:
        return self._upkeep.has_outbox_entries() or self._rescuer.may_find_work()

    def show_soon(self, within: float = _SHOW_WITHIN) -> None:
        self._beats.hurry(self._beat, within)

    def account(self, ended: list[Ended]) -> None:
        """Print and count what has been settled."""
        self._upkeep.note_work()
        shown, attempts = [], []
        for job, ending in ended:
            if isinstance(ending.outcome, Returned) and not ending.seconds:
                continue  # It never started.
            item = job, (payload := job.read_payload()), ending
            if not payload.hook or ending.failure:
                shown.append(item)
            if not payload.hook and _is_counted(ending):
                attempts.append(item)
        self._output.jobs(shown)
        self._metrics.record(attempts, self._heartbeat.skew)
        failures = sum(ending.went_wrong for _, _, ending in attempts)
        self._failed += failures
        self._done += sum(
            isinstance(ending.outcome, _FINISHED) and not ending.went_wrong
            for _, _, ending in attempts
        )
        if len(attempts) < len(shown) or failures:  # A killed attempt leaves its locks behind.
            self._chores.hurry(self._upkeep.free_locks, 0.05)
        if failures:  # One may have halted its batch.
            self._chores.hurry(self._upkeep.sweep_batches, 0.05)

    def _describe(self, info: WorkerInfo) -> None:
        info.memory = self._process.memory_info().rss + self._pool.memory()
        info.done, info.failed = self._done, self._failed
        self._describe_supervisor(info)
        info.jobs = self._pool.shown_jobs(time.time() + self._heartbeat.skew)

    def _send_heartbeat(self) -> float | None:
        if self._heartbeat.beat():
            return None
        log.warning("This worker was silent for too long, and others took over its jobs.")
        self._pool.kill()
        return 0

    def _rescue(self) -> None:
        with self._app.app_context():
            if ended := self._rescuer.run():
                self.account(ended)
                self._wake("")

    def _kill_cancelled_jobs(self) -> None:
        for job_id in self._requests.cancelled_ids() | self._driver.records(CANCEL, bool).keys():
            self._pool.cancel(job_id)

    def _carry_out_requests(self) -> None:
        if self._requests.waiting():
            remove_expired_holds(self._requests)
            with self._app.app_context():
                self._admin.store_requests()

    def _flush_metrics(self) -> float:
        self._metrics.flush(self._driver)
        # All workers add to the same records, and so should not come at the same moment.
        return _FLUSH_METRICS_EVERY * random.uniform(0.75, 1.25)

    def _listen(self) -> None:
        reported: set[type[Exception]] = {StoreUnavailable}  # The supervisor reports outages.
        while not self._stopped.is_set():
            try:
                self._driver.listen(self._wake, self._stopped)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, tuple(reported)) else logging.WARNING
                log.log(level, "Listening for new jobs failed, so the worker polls: %s", error)
                reported.add(type(error))
                self._stopped.wait(1)


def _is_counted(ending: Ending) -> bool:
    """A job that was cancelled with a failure has expired."""
    has_expired = isinstance(ending.outcome, Cancelled) and ending.failure is not None
    return has_expired or isinstance(ending.outcome, _COUNTED)
