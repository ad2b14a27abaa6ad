"""What every worker does on the side. All of it is safe for many workers to do at once."""

import time
from functools import partial

from ..admin.admin import Admin
from ..admin.halting import sweep_halted_batches
from ..attempts.setup import Setup
from ..dispatch.saved_schedules import fire_saved
from ..dispatch.schedules import fire
from ..drivers.base import Driver, Transaction
from ..drivers.sql.stores import sidecar_of
from ..format.presence import CANCEL
from ..jobs.schedule import Schedule
from ..monitoring import alerts
from ..rules.locks import free_abandoned
from ..rules.schedules import wait_for_slot
from ..rules.spent_logs import delete_spent_logs
from .relay import Relay
from .right_of_way import RightOfWay
from .routine import Chore

_PURGE_EVERY = 30
_IDLE_AFTER = 8  # seconds without a job; the last job's commit log is deleted within them


class Upkeep:
    """The chores that need nothing but the store.

    On SQLite, even a transaction that changes nothing can fail the next write of app code that is
    in the middle of a read. So each chore reads first, and an idle worker puts off its tidying.
    """

    def __init__(self, setup: Setup, interval: float) -> None:
        runtime, connection = setup.runtime, setup.connection
        self._runtime, self._driver = runtime, connection.driver
        self._admin = Admin(runtime, connection)
        self._relay = Relay(setup) if connection.has_outbox else None
        self._last_worked = time.monotonic()
        self._purged_at: dict[Driver, float] = {}
        self.free_locks = Chore(partial(free_abandoned, self._driver), interval)
        self.sweep_batches = Chore(self._sweep_batches, interval)
        self.chores = [
            self.free_locks,
            self.sweep_batches,
            Chore(self._cancel_those_that_stopped, interval),
            Chore(self._purge, interval),
            Chore(self._check_alerts, 5 * interval),
            Chore(self._delete_spent_logs, interval),
        ]
        if self._relay:
            self.chores.append(Chore(self._relay.run, interval))
        self.chores.append(Chore(partial(fire_saved, runtime, self._driver), interval))
        for schedule in runtime.schedules_on(connection.name):
            right_of_way = RightOfWay(self._driver)
            self.chores.append(Chore(partial(self._fire, schedule, right_of_way), interval))

    def note_work(self) -> None:
        self._last_worked = time.monotonic()

    def has_outbox_entries(self) -> bool:
        return self._relay is not None and self._relay.has_work()

    def _cancel_those_that_stopped(self) -> None:
        """A job may have stopped running before its worker saw the request to cancel it."""
        if not (wanted := list(self._driver.records(CANCEL, bool))):
            return
        running = [job.id for job in self._admin.load(wanted) if job.state == "running"]
        if not (others := [job_id for job_id in wanted if job_id not in running]):
            return
        with self._runtime.app.app_context():
            pending = self._admin.cancel(others)  # Their requests go in the next round.
        dealt_with = [CANCEL + job_id for job_id in others if job_id not in pending]
        self._driver.transact(lambda tx: tx.delete(*dealt_with))

    def _sweep_batches(self) -> float | None:
        return 0 if sweep_halted_batches(self._admin) else None

    def _may_tidy(self, store: Driver) -> bool:
        return sidecar_of(store) is None or time.monotonic() - self._last_worked < _IDLE_AFTER

    def _purge(self) -> float | None:
        has_more = False
        for store in {self._driver, *self._runtime.connections.all_tables()}:
            now = time.monotonic()
            is_due = store not in self._purged_at or now - self._purged_at[store] >= _PURGE_EVERY
            if is_due and self._may_tidy(store):
                self._purged_at[store] = now
                if store.purge():
                    del self._purged_at[store]
                    has_more = True
        return 0 if has_more else None

    def _delete_spent_logs(self) -> float | None:
        stores = self._runtime.connections.all_tables()
        if not all(map(self._may_tidy, [self._driver, *stores])):
            return None
        return 0 if delete_spent_logs(self._driver, stores) else None

    def _check_alerts(self) -> None:
        alerts.check(self._admin)

    def _fire(self, schedule: Schedule, right_of_way: RightOfWay) -> float:
        if wait := wait_for_slot(Transaction(self._driver), schedule):  # This locks nothing.
            right_of_way.give_up()  # Another worker may have fired it meanwhile.
        else:
            with right_of_way.taken():
                wait = fire(schedule, self._runtime, self._driver)
        return min(wait, 60)  # Someone may set the clock meanwhile.
