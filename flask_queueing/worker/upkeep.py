"""What every worker does on the side. All of it is safe for many workers to do at once."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..admin.admin import Admin
from ..app.announcements import announce_duplicates
from ..attempts.attempt import Setup
from ..dispatch.outbox import Outbox
from ..dispatch.schedules import fire
from ..errors import StoreUnavailable
from ..format.presence import CANCEL
from ..jobs.schedule import Schedule
from ..monitoring import alerts
from ..rules.locks import free_abandoned
from ..rules.spent_logs import delete_spent_logs
from .threads import start_thread

log = logging.getLogger("flask_queueing")

_RELAY_AT_ONCE = 100


@dataclass
class Chore:
    """`work` may return the seconds until it should run again, in place of `every`."""

    work: Callable[[], float | None]
    every: float
    due: float = 0


class Routine:
    """Runs some chores on a thread of its own. A chore that fails is simply due again later."""

    def __init__(self, *chores: Chore) -> None:
        self._chores = chores
        self._bell = threading.Event()
        self._stopped = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """The first round runs in the caller, so that a wrong set-up stops the start."""
        for chore in self._chores:
            self._do(chore)
        self._thread = start_thread("routine", self._loop)

    def hurry(self, chore: Chore, within: float = 0) -> None:
        if (due := time.monotonic() + within) < chore.due:
            chore.due = due
            self._bell.set()

    def stop(self) -> None:
        self._stopped = True
        self._bell.set()
        if self._thread:
            self._thread.join(timeout=5)

    def _loop(self) -> None:
        while not self._stopped:
            self._bell.clear()
            for chore in self._chores:
                if chore.due <= time.monotonic() and not self._stopped:
                    try:
                        self._do(chore)
                    except StoreUnavailable as error:
                        log.debug("%s", error)  # The supervisor reports outages.
                    except BaseException:  # The app's own code may even call `sys.exit` here.
                        log.exception("The worker's upkeep failed, and will be tried again.")
            self._bell.wait(min(chore.due for chore in self._chores) - time.monotonic())

    def _do(self, chore: Chore) -> None:
        # All chores are due on a common grid, so that they share their wake-ups.
        chore.due = (math.floor(time.monotonic() / chore.every) + 1) * chore.every
        if (wait := chore.work()) is not None:
            chore.due = time.monotonic() + wait


class Upkeep:
    """The chores that need nothing but the store."""

    def __init__(self, setup: Setup, interval: float) -> None:
        runtime, connection = setup.runtime, setup.connection
        self._runtime, self._driver = runtime, connection.driver
        self._admin = Admin(runtime, connection)
        self._outbox = Outbox(connection) if connection.has_outbox else None
        self.free_locks = Chore(partial(free_abandoned, self._driver), interval)
        self.chores = [self.free_locks, Chore(self._purge, 30)]
        self.chores.append(Chore(self._check_alerts, 5 * interval))
        self.chores.append(Chore(self._delete_spent_logs, interval))
        if self._outbox:
            self.chores.append(Chore(partial(self._relay, self._outbox), interval))
        for schedule in runtime.schedules_on(connection.name):
            self.chores.append(Chore(partial(self._fire, schedule), interval))

    def has_outbox_entries(self) -> bool:
        return self._outbox is not None and bool(self._outbox.waiting(1))

    def cancellations(self) -> list[str]:
        """The running jobs that someone wants stopped. Those that run no longer are dealt with."""
        if not (wanted := list(self._driver.records(CANCEL, bool))):
            return []
        running = [job.id for job in self._admin.load(wanted) if job.state == "running"]
        others = [job_id for job_id in wanted if job_id not in running]
        pending = self._admin.cancel(others)  # Their requests go in the next round.
        dealt_with = [CANCEL + job_id for job_id in others if job_id not in pending]
        self._driver.transact(lambda tx: tx.delete(*dealt_with))
        return running

    def _purge(self) -> float | None:
        stores = {self._driver, *self._runtime.connections.all_tables()}
        may_have_more = [store.purge() for store in stores]
        return 0 if any(may_have_more) else None

    def _delete_spent_logs(self) -> float | None:
        stores = self._runtime.connections.all_tables()
        return 0 if delete_spent_logs(self._driver, stores) else None

    def _check_alerts(self) -> None:
        alerts.check(self._admin)

    def _relay(self, outbox: Outbox) -> float | None:
        if entries := outbox.waiting(_RELAY_AT_ONCE):
            announce_duplicates(self._runtime.app, outbox.forward(entries))
            outbox.remove(list(entries))
        return 0 if len(entries) == _RELAY_AT_ONCE else None

    def _fire(self, schedule: Schedule) -> float:
        # Look again within a minute, because someone may set the clock meanwhile.
        return min(fire(schedule, self._runtime, self._driver), 60)
