"""The supervisor's loop: claim jobs for free lanes, and settle the ones that have ended."""

import logging
import math
import signal
import time
from dataclasses import dataclass, field
from itertools import count
from queue import Empty, SimpleQueue

from .. import signals
from ..attempts.attempt import Setup
from ..errors import StoreUnavailable
from ..format.outcomes import RETURNED, Returned, Waiting
from ..format.presence import Control
from ..format.tokens import Token
from .background import Background
from .claims import Claims
from .lane import Lane, LaneReport
from .output import Output
from .pool import Pool
from .unsettled import Unsettled

log = logging.getLogger("flask_queueing")


_RETRY_STORE_AFTER = 0.5
_UNRUN = Returned | Waiting  # These outcomes do not count towards --max-jobs.


@dataclass(frozen=True)
class Flags:
    """The options of `flask queue work`."""

    queues: list[str] = field(default_factory=list)
    sleep: float = 1
    max_time: float = math.inf
    max_jobs: float = math.inf
    memory: int | None = None  # bytes
    stop_when_empty: bool = False
    processes: int = 1
    threads: int = 1


class Supervisor:
    """The main process of a worker. It talks to the store, and runs no job itself."""

    def __init__(self, setup: Setup, flags: Flags, output: Output) -> None:
        self._setup, self._flags, self._output = setup, flags, output
        self._app, self._driver = setup.runtime.app, setup.connection.driver
        # A signal handler may put things in this kind of queue.
        self._inbox: SimpleQueue[LaneReport | None] = SimpleQueue()
        self._claims = Claims(flags.queues)
        self._numbers = count()
        self._jobs_left = flags.max_jobs
        self._stop_at = time.monotonic() + flags.max_time
        self._stopping = ""  # the reason
        self._signals = 0
        self._told_stopping = False
        self._outage = False
        self._pool = Pool(flags.processes, flags.threads, flags.memory, self._inbox.put)
        self._background = Background(setup, flags.queues, self._pool, output, self._wake)
        self._unsettled = Unsettled(setup, self._background.account)

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        try:
            self._background.start()
            self._announce()
            while not self._is_done():
                self._receive(self._step())
            self._background.stop(leave=not (self._unsettled or self._outage))
        finally:
            self._pool.close()
        signals.emit(
            signals.worker_stopped, self._app, worker=self._background.id, reason=self._stopping
        )
        self._output.notice("stopped", f"Stopped: {self._stopping}.")

    def _announce(self) -> None:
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
        return not self._unsettled or (self._signals > 1 and self._outage)

    def _step(self) -> float:
        """Do what can be done now. Returns how long to wait for a lane's report."""
        if time.monotonic() >= self._stop_at:
            self._stop("--max-time has passed")
        if self._signals == 1 and self._pool.busy and not self._told_stopping:
            self._told_stopping = True
            self._output.notice("stopping", "Finishing the current job. Signal again to stop now.")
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
        if self._stopping:
            return 0 if self._is_done() else wait
        return min(wait, self._stop_at - time.monotonic())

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
        if report.lost:
            self._unsettled.losses.append(report.lost)
            self._claims.size = 1
            if isinstance(report.lost.cause, Returned):
                self._jobs_left += 1
        if report.ended:
            self._claims.learn(report.ended)
            self._unsettled.ended += report.ended
            self._jobs_left += sum(isinstance(end.outcome, _UNRUN) for _, end in report.ended)
        if report.free:
            report.lane.token = None
        elif report.lane.current:
            self._background.show_soon()

    def _feed(self) -> float:
        lanes = self._feed_hooks()
        if self._jobs_left <= 0 and not self._pool.busy:
            self._stop("it has run its number of jobs")
        if self._stopping or not lanes or self._jobs_left <= 0:
            return self._flags.sleep
        if not self._background.may_claim:
            self._driver.now()  # This raises if an outage is the reason.
            return min(self._flags.sleep, 0.1)
        if (shortcut := self._claims.shortcut()) and self._claim(*shortcut, lanes[-1]):
            return 0
        waits = self._poll()
        ready = [queue for queue, wait in waits.items() if wait <= 0]
        if not ready and self._flags.stop_when_empty:
            return self._stop_if_empty()
        while ready and lanes and self._jobs_left > 0:
            if self._claim(queue := self._claims.choose(ready), self._claims.size, lanes[-1]):
                lanes.pop()
            else:
                ready.remove(queue)
                waits[queue] = 0.01  # Another worker was quicker, or still holds the rows.
        return max(min([self._flags.sleep, *waits.values()]), 0) if lanes else self._flags.sleep

    def _feed_hooks(self) -> list[Lane]:
        """A `failed()` call goes to the lane that holds the exception. Returns the other lanes."""
        lanes = self._pool.free_lanes(replace=not self._stopping or bool(self._unsettled.hooks))
        for hook in list(self._unsettled.hooks):
            token = Token.parse(hook.token)
            if self._signals > 1 or token.worker != self._background.id:
                self._unsettled.ended.append((hook, RETURNED))
            elif lane := next((x for x in lanes if x.name == token.lane), None):
                lanes.remove(lane)
                lane.give([hook])
            else:
                continue
            self._unsettled.hooks.remove(hook)
        return lanes

    def _poll(self) -> dict[str, float]:
        poll = self._driver.poll()
        control = Control.read(poll.control)
        if control.restart > self._background.started:
            self._stop("a restart was asked for")
        return {} if self._stopping else self._claims.waits(poll, control)

    def _claim(self, queue: str, size: int, lane: Lane) -> bool:
        token = str(Token(self._background.id, lane.name, str(next(self._numbers))))
        jobs = self._driver.claim(queue, int(min(size, self._jobs_left)), token)
        jobs, returned = self._claims.split_off_solo(jobs)
        if self._stopping:  # The signal came during the claim.
            jobs, returned = [], [(job, RETURNED) for job in jobs] + returned
        self._unsettled.ended += returned
        if jobs:
            if jobs[0].read_status().solo:
                # If the worker dies now, this must be all that the lane held.
                self._unsettled.settle()
            self._jobs_left -= len(jobs)
            lane.give(jobs)
        return bool(jobs)

    def _stop_if_empty(self) -> float:
        if self._pool.busy or self._unsettled or self._background.expects_work():
            return min(self._flags.sleep, 0.2)
        if not any(wait <= 0 for wait in self._poll().values()):
            self._stop("the queue is empty")
        return 0

    def _recover(self) -> None:
        tokens = {lane.token for lane in self._pool.lanes}
        self._unsettled.find_strays(self._background.id, tokens)
        self._unsettled.settle()
        self._outage = False
        log.warning("The store is back.")

    def _stop(self, reason: str) -> None:
        self._stopping = self._stopping or reason

    def _wake(self, queue: str) -> None:
        self._claims.hint(queue)
        if self._inbox.empty():
            self._inbox.put(None)

    def _on_signal(self, number: int, _: object) -> None:
        self._signals += 1
        self._stop(f"it received {signal.Signals(number).name}")
        if self._signals > 1:
            self._pool.kill()
        self._inbox.put(None)
