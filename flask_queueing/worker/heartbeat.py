"""Telling the store that this worker lives, and keeping the evidence for rescues."""

import os
import secrets
import socket
import time
from collections.abc import Callable

from msgspec import Struct

from ..app.runtime import LOADED_AT
from ..drivers.base import Driver, Transaction
from ..format.presence import CONTROL, WORKER, Control, WorkerInfo

UPTIME = "pulse"


class StoreUptime(Struct):
    """The store has taken heartbeats, with no long gap, from `since` to `last`.

    An outage or a long SQLite write lock silences every worker at once. Only silence inside this
    stretch says anything about a worker.
    """

    since: float
    last: float


class Heartbeat:
    """Renews one worker's lease, and extends the record of the store's uptime."""

    def __init__(
        self,
        driver: Driver,
        retry_after: float,
        queues: list[str],
        describe: Callable[[WorkerInfo], None],
    ) -> None:
        self._driver, self._queues, self._describe = driver, queues, describe
        self.retry_after = retry_after
        self.interval = min(retry_after / 10, 1)
        self.id = secrets.token_hex(6)
        self.uptime = StoreUptime(0, 0)
        self.started = 0.0  # when this code was loaded, by the store's clock
        self.skew = 0.0  # how far the store's clock is ahead of ours
        self.restart_mark: float | None = None  # known after the first beat
        self.shows_it_takes_jobs = False
        self._sent = -retry_after

    @property
    def is_fresh(self) -> bool:
        """If not, others may take this worker for dead at any moment, and it must not claim."""
        return time.monotonic() - self._sent < self.retry_after * 0.7

    def beat(self) -> bool:
        """False if another worker has declared this one dead. It then takes a new id."""
        sent = time.monotonic()
        info = WorkerInfo(self.id, socket.gethostname(), os.getpid(), self._queues, self.started, 0)
        if self.restart_mark is None:
            self.restart_mark = self._find_restart_mark()
        info.restart_mark = self.restart_mark
        self._describe(info)
        if uptime := self._driver.transact(lambda tx: self._write(tx, info)):
            self.uptime, self.started, self._sent = uptime, info.started, sent
            self._driver.announce(info, self.retry_after)
            self.shows_it_takes_jobs = info.takes_jobs
        else:
            self.id, self._sent = secrets.token_hex(6), -self.retry_after
        return uptime is not None

    def leave(self) -> None:
        self._driver.transact(lambda tx: tx.delete(WORKER + self.id))
        self._driver.retire(self.id)

    def _find_restart_mark(self) -> float:
        """The latest restart that was not meant for this worker. One during its loading is."""
        mark = (self._driver.get(CONTROL, Control) or Control()).restart
        age = self._driver.now() - mark
        return 0 if 0 <= age < time.monotonic() - LOADED_AT else mark

    def _write(self, tx: Transaction, info: WorkerInfo) -> StoreUptime | None:
        tx.load([UPTIME, WORKER + info.id])
        if (known := tx.get(WORKER + info.id, WorkerInfo)) and known.dead:
            return None
        info.seen, self.skew = tx.now, tx.now - time.time()
        started = tx.now - (time.monotonic() - LOADED_AT)
        if abs(started - info.started) > self.retry_after:  # at first, and after the clock jumps
            info.started = started
        tx.put(WORKER + info.id, info)
        uptime = tx.get(UPTIME, StoreUptime)
        if uptime is None or abs(tx.now - uptime.last) > self.retry_after / 3:
            uptime = StoreUptime(tx.now, 0)
        if tx.now - uptime.last > self.interval / 2:  # Many workers need not all write it.
            uptime.last = tx.now
            tx.put(UPTIME, uptime)
        return uptime
