"""The supervisor's loop: feed the lanes, settle the jobs that have ended, and stop when told."""

import gc
import logging
import math
import sys
import time
from queue import Empty, SimpleQueue

from .. import signals
from ..attempts.setup import Setup
from ..errors import QueueError, StoreUnavailable
from ..format.presence import Control, WorkerInfo
from ..support.text import duration
from .background import Background
from .feeding import Feeder
from .flags import Flags
from .lane import LaneReport
from .launch import Launch
from .output import Output
from .pool import MOST_SHOWN, Pool
from .starts import Starts
from .stopping import Retirement, StopSignals
from .unsettled import Unsettled

log = logging.getLogger("flask_queueing")

_RETRY_STORE_AFTER = 0.5
_LOOK_AGAIN_AFTER = 0.25  # seconds, while something is under way that sends no report
_SWITCH_THREADS_EVERY = 0.0005  # seconds; a child waits while its lane's thread does
_STUCK_AFTER = 3  # times QUEUE_RETRY_AFTER


class Supervisor:
    """The main process of a worker. It talks to the store, and runs no job itself."""

    def __init__(self, setup: Setup, flags: Flags, launch: Launch, output: Output) -> None:
        self._setup, self._flags, self._output = setup, flags, output
        self._app, self._driver = setup.runtime.app, setup.connection.driver
        # A signal handler may put things in this kind of queue.
        self._inbox: SimpleQueue[LaneReport | None] = SimpleQueue()
        self._stop_at = time.monotonic() + flags.max_time
        self._stopping = ""  # the reason
        self._retirement: Retirement | None = None
        self._restart_mark = 0.0
        self._has_announced = self._told_stopping = False
        self._outage = False
        self._trying_since: float | None = None  # while a step lasts, or fails again and again
        self._signals = StopSignals(self._on_signal)
        children = flags.processes.most * (2 if flags.tasks else 1)
        self._starts = Starts(setup.runtime.settings.retry_after, children)
        self._pool = Pool(launch, self._starts, flags, self._inbox.put)
        self._background = Background(
            setup, flags.queues, self._pool, output, self._wake, self._describe
        )
        self._unsettled = Unsettled(setup, self._background.account)
        self._feeder = Feeder(
            setup,
            flags,
            self._pool,
            self._background,
            self._unsettled,
            is_stopping=lambda: bool(self._stopping),
            brings_restart=self._hear,
        )

    def run(self) -> None:
        self._signals.listen()
        gc.freeze()  # A collection that looked at the whole app would keep the children waiting.
        sys.setswitchinterval(_SWITCH_THREADS_EVERY)
        try:
            self._pool.fill()
            self._background.start()
            self._restart_mark = self._background.restart_mark
            while not self._is_done():
                self._receive(self._step())
            self._background.stop(leave=not (self._unsettled or self._outage))
        finally:
            self._pool.close()
        if self._starts.fatal_problem:
            raise QueueError(self._starts.fatal_problem)
        signals.emit(
            signals.worker_stopped, self._app, worker=self._background.id, reason=self._stopping
        )
        self._output.notice("stopped", f"Stopped: {self._stopping}.")

    def _describe(self, info: WorkerInfo) -> None:
        """This runs on the heartbeat's thread, so it can also tell that the main one is stuck."""
        info.problem = self._starts.problem
        info.takes_jobs = self._pool.can_run_jobs and not self._stopping
        since, lease = self._trying_since, self._setup.runtime.settings.retry_after
        if since and (seconds := time.monotonic() - since) > _STUCK_AFTER * lease:
            info.problem = f"It has been unable to claim or settle jobs for {duration(seconds)}."
            info.takes_jobs = False

    def _announce_when_ready(self) -> None:
        """A worker says that it listens only once `health` would say so too."""
        if not self._background.shows_it_takes_jobs:
            if self._pool.can_run_jobs:
                self._background.show_soon(within=0)
            return
        self._has_announced = True
        flags, worker, address = self._flags, self._background.id, self._driver.address
        connection = self._setup.connection.name
        queues = ", ".join(flags.queues) or "all queues"
        self._output.notice(
            "started",
            f"Worker {worker} is listening to {queues} on {connection} ({address}).",
            worker=worker,
            connection=connection,
            queues=flags.queues,
        )
        signals.emit(signals.worker_started, self._app, worker=worker)

    def _is_done(self) -> bool:
        if not self._stopping or self._pool.busy:
            return False
        return not self._unsettled or (self._signals.are_urgent and self._outage)

    def _step(self) -> float:
        """Do what can be done now. Returns how long to wait for a lane's report."""
        self._trying_since = self._trying_since or time.monotonic()
        self._consider_stopping()
        try:
            if self._outage:
                self._recover()
            if not self._unsettled.can_wait:
                self._unsettled.settle()
            wait = self._feed()
            if self._unsettled.settle():
                wait = 0  # That may have queued a chain's next step.
        except StoreUnavailable as error:
            if not self._outage:
                log.warning("%s The worker keeps trying.", error)
            self._outage = True
            time.sleep(_RETRY_STORE_AFTER)
            return 0
        self._trying_since = None
        if self._is_done():
            return 0
        if self._retirement or not self._pool.is_settled:
            wait = min(wait, _LOOK_AGAIN_AFTER)
        return min(wait, self._stop_at - time.monotonic())

    def _consider_stopping(self) -> None:
        if time.monotonic() >= self._stop_at:
            self._stop_at = math.inf
            self._retire("--max-time has passed")
        if self._starts.met_another_version and not self._retirement:
            self._retire("another version of Flask-Queueing has been installed")
        if self._retirement and not self._pool.busy:
            self._stop(self._retirement.reason)
        if self._starts.fatal_problem:
            self._stop("it cannot start its processes")
        if self._stopping:
            self._pool.ask_jobs_to_stop()
        is_asked_once = self._signals.count == 1
        if is_asked_once and self._pool.busy and not self._told_stopping:
            self._told_stopping = True
            self._background.show_soon()
            self._output.notice("stopping", "Finishing the current job. Signal again to stop now.")

    def _receive(self, timeout: float) -> None:
        try:
            report = self._inbox.get(timeout=max(timeout, 0))
            while True:
                if report:
                    self._take(report)
                report = self._inbox.get_nowait()
        except Empty:
            return

    def _take(self, report: LaneReport) -> None:
        report.lane.take(report)
        self._feeder.learn(report)
        self._unsettled.losses += report.lost
        self._unsettled.ended += report.ended
        if report.has_news and not report.free and 0 < report.lane.load <= MOST_SHOWN:
            self._background.show_soon()

    def _feed(self) -> float:
        feeder, sleep = self._feeder, self._flags.sleep
        is_closed = bool(self._stopping) or bool(self._retirement and self._retirement.is_pausing())
        if self._unsettled.hooks:
            cannot_start = bool(self._starts.problem)
            feeder.held.feed_hooks(is_urgent=self._signals.are_urgent, cannot_start=cannot_start)
        self._pool.clear_away()
        feeder.held.feed_suspects()
        if self._unsettled.hooks or self._unsettled.suspects or not is_closed:
            self._pool.fill()
        if feeder.jobs_left <= 0 and not (self._pool.busy or self._unsettled.suspects):
            self._stop("it has run its number of jobs")
        if is_closed or self._stopping or feeder.jobs_left <= 0:
            return sleep
        if not self._has_announced:
            self._announce_when_ready()
        wait = self._feed_claims()
        return min(wait, feeder.scale())

    def _feed_claims(self) -> float:
        if not self._feeder.has_room:
            if not self._pool.can_run_jobs:
                self._hear(self._feeder.read_control())  # A restart may be just what it needs.
            return self._flags.sleep
        if not self._has_announced:
            return 0.01
        if not self._background.may_claim:
            self._driver.now()  # This raises if an outage is the reason.
            return min(self._flags.sleep, 0.1)
        wait = self._feeder.feed()
        return self._stop_if_empty() if wait is None else wait

    def _hear(self, control: Control) -> bool:
        """True if a restart has been asked for since the last look."""
        if is_new := control.has_restart_since(self._restart_mark):
            self._restart_mark = control.restart
            self._retire("a restart was asked for")
        return is_new

    def _stop_if_empty(self) -> float:
        if self._pool.busy or self._unsettled or self._background.expects_work():
            return min(self._flags.sleep, 0.2)
        waits = self._feeder.poll()
        if waits is not None and all(wait > 0 for wait in waits.values()):
            self._stop("the queue is empty")
        return 0

    def _recover(self) -> None:
        self._unsettled.find_strays(self._background.id, self._pool.tokens)
        self._unsettled.settle()
        self._outage = False
        log.warning("The store is back.")

    def _stop(self, reason: str) -> None:
        self._stopping = self._stopping or reason

    def _retire(self, reason: str) -> None:
        self._pool.retire()
        self._retirement = Retirement(reason, self._pool)

    def _wake(self, queue: str) -> None:
        self._feeder.claims.hint(queue)
        if self._inbox.empty():
            self._inbox.put(None)

    def _on_signal(self, name: str) -> None:
        self._stop(f"it received {name}")
        if self._signals.are_urgent:
            self._pool.kill()
        self._inbox.put(None)
