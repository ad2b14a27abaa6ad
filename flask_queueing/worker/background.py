"""The threads beside the supervisor's loop: heartbeat, upkeep, and listening for new jobs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from ..attempts.attempt import Setup
from ..errors import StoreUnavailable
from ..format.outcomes import Done, Ended, EndedByRq, Failed, Retry, Returned, Skipped
from ..format.presence import WorkerInfo
from ..monitoring.recorder import Recorder
from .heartbeat import Heartbeat
from .output import Output
from .pool import Pool
from .rescue import Rescuer
from .threads import start_thread
from .upkeep import Chore, Routine, Upkeep

log = logging.getLogger("flask_queueing")

_COUNTED = (Done, Skipped, Retry, Failed, EndedByRq)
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
        self._beat = Chore(self._send_heartbeat, interval)
        # The heartbeat has a thread to itself, so that no slow chore can make the worker look dead.
        self._beats = Routine(self._beat)
        self._signs = Routine(Chore(lambda: self._driver.show_life(self.id), interval))
        self._chores = Routine(
            Chore(self._rescue, interval),
            Chore(self._cancel, interval),
            Chore(lambda: self._metrics.flush(self._driver), _FLUSH_METRICS_EVERY),
            *self._upkeep.chores,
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
        return self._heartbeat.is_fresh

    def start(self) -> None:
        self._beats.start()
        try:
            self._signs.start()
            self._chores.start()
        except BaseException:
            self.stop(leave=True)
            raise
        start_thread("listener", self._listen)

    def stop(self, *, leave: bool) -> None:
        """A worker that may hold jobs must not `leave`: its silence gets them rescued."""
        self._stopped.set()
        self._chores.stop()
        self._signs.stop()
        self._beats.stop()
        if leave:
            with suppress(StoreUnavailable):
                self._metrics.flush(self._driver)
                self._upkeep.free_locks.work()
                self._heartbeat.leave()

    def expects_work(self) -> bool:
        return self._upkeep.has_outbox_entries() or self._rescuer.may_find_work()

    def show_soon(self, within: float = _SHOW_WITHIN) -> None:
        self._beats.hurry(self._beat, within)

    def account(self, ended: list[Ended]) -> None:
        """Print and count what has been settled."""
        shown, attempts = [], []
        for job, ending in ended:
            if isinstance(ending.outcome, Returned) and not ending.seconds:
                continue  # It never started.
            item = job, (payload := job.read_payload()), ending
            if not payload.hook or ending.failure:
                shown.append(item)
            if not payload.hook and isinstance(ending.outcome, _COUNTED):
                attempts.append(item)
        self._output.jobs(shown)
        self._metrics.record(attempts, self._heartbeat.skew)
        failures = [ending for _, _, ending in attempts if ending.went_wrong]
        self._done += len(attempts) - len(failures)
        self._failed += len(failures)
        if len(attempts) < len(shown) or failures:  # A killed attempt leaves its locks behind.
            self._chores.hurry(self._upkeep.free_locks, 0.05)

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

    def _cancel(self) -> None:
        with self._app.app_context():
            for job_id in self._upkeep.cancellations():
                self._pool.cancel(job_id)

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
