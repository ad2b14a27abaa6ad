"""What an operator can do to workers: list, pause or restart them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from ..app.connections import Connection
from ..app.runtime import Runtime
from ..drivers.base import Driver, Transaction
from ..drivers.sql.link import StoreLocked
from ..drivers.sql.stores import impatient
from ..format.presence import CONTROL, Control, ControlChange, WorkerInfo
from .requests import Requests
from .roster import all_workers, find_worker

_CLOCK_STEP = 900  # seconds; a listing does not see through a smaller step back, though rescues do
_PATIENCE = 0.5  # seconds of waiting for SQLite's lock, before a request is left for the workers


class WorkerActions:
    """Lists and steers the workers of one connection. On SQLite, no lock holds that up."""

    def __init__(self, runtime: Runtime, connection: Connection) -> None:
        self.runtime = runtime
        self.connection = connection
        self.driver = connection.driver

    @property
    def requests(self) -> Requests:
        return Requests(self.driver)

    def workers(self) -> list[WorkerInfo]:
        """The workers that have been heard from within `QUEUE_RETRY_AFTER`.

        A heartbeat from the future was written before the clock went back, and so is an old one.
        """
        known = {worker.id: worker for worker in all_workers(self.driver)}
        now = self.driver.now()
        since, until = now - self.runtime.settings.retry_after, now + _CLOCK_STEP
        ours = [each for each in known.values() if not each.dead and since < each.seen <= until]
        return ours + [worker for worker in self.driver.own_workers() if worker.id not in known]

    def find_worker(self, worker_id: str) -> WorkerInfo | None:
        return find_worker(self.driver, worker_id)

    def control(self) -> Control:
        """With the changes that still wait for SQLite's lock."""
        changes = self.requests.control_changes()  # They go only after they have been stored.
        control = self.driver.get(CONTROL, Control) or Control()
        for change in changes.values():
            change.apply_to(control)
        return control

    def pause(self, queues: Iterable[str] = ("*",)) -> None:
        self._change_control(ControlChange(pause=set(map(str.lower, queues))))

    def resume(self, queues: Iterable[str] = ("*",)) -> None:
        self._change_control(ControlChange(resume=set(map(str.lower, queues))))

    def restart(self) -> list[WorkerInfo]:
        """Have every worker that is up now exit after its current job. Returns those workers."""
        workers = self.workers()
        # The clock may have gone back since a worker of 0.1.0 started.
        marks = [_mark_for(worker) for worker in workers if worker.is_of_first_release]
        self._change_control(ControlChange(restart=max([self.driver.now(), *marks])))
        return workers

    def store_control_changes(self) -> None:
        """Store those that have waited. Storing the latest ones twice changes nothing."""
        requests = self.requests

        def work(tx: Transaction) -> list[str]:
            changes = requests.control_changes()  # Read under the lock, so that none is outdated.
            _apply(changes.values(), tx)
            return list(changes)

        if requests.control_changes():
            for name in self.driver.transact(work):
                requests.remove(name)

    def _change_control(self, change: ControlChange) -> None:
        store = partial(self.driver.transact, partial(_apply, [change]))
        if self.requests.control_changes():  # It must not overtake them.
            self.requests.add(change)
            self._unless_locked(self.store_control_changes)
        elif not self._unless_locked(store):
            self.requests.add(change)

    def _unless_locked(self, work: Callable[[], object]) -> bool:
        """False if SQLite's lock is in the way, and the work can be left to the workers."""
        if not self.requests.can_wait:
            work()
            return True
        with suppress(StoreLocked), impatient(self.driver, _PATIENCE):
            work()
            return True
        workers = self.workers()
        if workers and all(worker.is_of_first_release for worker in workers):
            work()  # They look for no requests, so this has to wait for the lock.
            return True
        return False


def restart_up_to(driver: Driver, worker: WorkerInfo) -> None:
    """Restart one worker of 0.1.0, and as few others as can be."""

    def work(tx: Transaction) -> None:
        control = tx.get(CONTROL, Control) or Control()
        if control.restart <= worker.started:
            control.restart = _mark_for(worker)
            tx.put(CONTROL, control)

    driver.transact(work)


def _mark_for(worker: WorkerInfo) -> float:
    """A worker of 0.1.0 obeys only a mark that is after its start."""
    return math.nextafter(worker.started, math.inf)


def _apply(changes: Iterable[ControlChange], tx: Transaction) -> None:
    control = tx.get(CONTROL, Control) or Control()
    for change in changes:
        change.apply_to(control)
    tx.put(CONTROL, control)
