"""Telling the others that this worker lives, and keeping the evidence for rescues."""

import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from ..app.runtime import LOADED_AT
from ..drivers.base import Driver, Transaction
from ..drivers.sql.link import StoreLocked
from ..drivers.sql.sidecar import Sidecar
from ..drivers.sql.stores import impatient, sidecar_of
from ..format.payload import encode
from ..format.presence import CONTROL, WORKER, WORKER_FILE, Control, WorkerInfo

# Each heartbeat of 0.1.0 locks and writes this record. Ours never do, because a worker that froze
# with that lock would silence all the others.
UPTIME = "pulse"


class StoreUptime(Struct):
    """The store has taken heartbeats, with no long gap, from `since` to `last`.

    An outage silences every worker at once. Only silence inside this stretch says anything about a
    worker.
    """

    since: float
    last: float


class Heartbeat:
    """Renews one worker's lease. Its own unbroken run of beats is how it knows the store's uptime.

    On SQLite a beat goes to a file beside the database, and so needs no lock.
    """

    def __init__(
        self,
        driver: Driver,
        retry_after: float,
        queues: list[str],
        describe: Callable[[WorkerInfo], None],
    ) -> None:
        self._driver, self._queues, self._describe = driver, queues, describe
        self._sidecar = sidecar_of(driver)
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
        if self.restart_mark is None:
            self.uptime = self._driver.get(UPTIME, StoreUptime) or self.uptime
            self.restart_mark = self._find_restart_mark()
        info = WorkerInfo(self.id, socket.gethostname(), os.getpid(), self._queues, self.started, 0)
        info.restart_mark = self.restart_mark
        self._describe(info)
        is_alive = self._write_file(self._sidecar, info) if self._sidecar else self._store(info)
        if not is_alive:
            self._remove_file()
            self.id, self._sent = secrets.token_hex(6), -self.retry_after
            return False
        self.uptime = self._joined(self.uptime, StoreUptime(info.seen, info.seen))
        self.started, self._sent = info.started, sent
        self._driver.announce(info, self.retry_after)
        self.shows_it_takes_jobs = info.takes_jobs
        return True

    def leave(self) -> None:
        """If a lock is in the way, the record stays until another worker finds it silent."""
        self._remove_file()
        with suppress(StoreLocked), impatient(self._driver, seconds=1):
            self._driver.transact(lambda tx: tx.delete(WORKER + self.id))
            self._driver.retire(self.id)
            self._driver.transact(self._hand_on_uptime)

    def _hand_on_uptime(self, tx: Transaction) -> None:
        """Without this, workers that each live for less than a lease could never rescue a job."""
        earlier = tx.get(UPTIME, StoreUptime) or self.uptime
        tx.put(UPTIME, self._joined(earlier, self.uptime))

    def _joined(self, earlier: StoreUptime, later: StoreUptime) -> StoreUptime:
        """Both as one stretch or, if there is a long gap between them, the later one."""
        gap = self.retry_after / 3
        if later.since - gap <= earlier.last <= later.last + gap:
            return StoreUptime(min(earlier.since, later.since), later.last)
        return later

    def _find_restart_mark(self) -> float:
        """The latest restart that was not meant for this worker. One during its loading is."""
        mark = (self._driver.get(CONTROL, Control) or Control()).restart
        age = self._driver.now() - mark
        return 0 if 0 <= age < time.monotonic() - LOADED_AT else mark

    def _store(self, info: WorkerInfo) -> bool:
        return self._driver.transact(partial(self._put, info))

    def _put(self, info: WorkerInfo, tx: Transaction) -> bool:
        if (known := tx.get(WORKER + info.id, WorkerInfo)) and known.dead:
            return False
        self._stamp(info, tx.now)
        tx.put(WORKER + info.id, info)
        return True

    def _write_file(self, sidecar: Sidecar, info: WorkerInfo) -> bool:
        """The record is written once, because rescuers take a job without one for an orphan."""
        self._stamp(info, time.time())
        sidecar.write(WORKER_FILE + info.id, encode(info))
        records = self._driver.records(WORKER, WorkerInfo)
        if info.id not in records:
            with impatient(self._driver):
                return self._store(info)
        if any(each.is_of_first_release and not each.dead for each in records.values()):
            # They list workers by their records, and are writing to the database anyway.
            with suppress(StoreLocked), impatient(self._driver, self.interval / 10):
                return self._store(info)
        return not records[info.id].dead

    def _remove_file(self) -> None:
        if self._sidecar:
            self._sidecar.remove(WORKER_FILE + self.id)

    def _stamp(self, info: WorkerInfo, now: float) -> None:
        info.seen, self.skew = now, now - time.time()
        started = now - (time.monotonic() - LOADED_AT)
        if abs(started - info.started) > self.retry_after:  # at first, and after the clock jumps
            info.started = started
