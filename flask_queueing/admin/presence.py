"""Listing and restarting workers, also when the store's clock has jumped."""

import math

from ..drivers.base import Driver, Transaction
from ..format.presence import CONTROL, Control, WorkerInfo
from .admin import Admin

_CLOCK_STEP = 900  # seconds; a listing does not see through a smaller step back, though rescues do


def live_workers(admin: Admin) -> list[WorkerInfo]:
    """A heartbeat from the future was written before the clock went back, and so is an old one."""
    workers = admin.workers()
    latest = admin.driver.now() + _CLOCK_STEP
    return [worker for worker in workers if worker.stock or worker.seen <= latest]


def restart_all(admin: Admin) -> list[WorkerInfo]:
    """Have every worker that is up now exit after its current job. Returns those workers."""
    workers = live_workers(admin)
    admin.restart()
    for worker in workers:
        if worker.restart_mark is None and not worker.stock:
            restart_up_to(admin.driver, worker)  # The clock may have gone back since it started.
    return workers


def restart_up_to(driver: Driver, worker: WorkerInfo) -> None:
    """Make sure that a worker of 0.1.0 restarts. It obeys only a mark that is after its start."""

    def work(tx: Transaction) -> None:
        control = tx.get(CONTROL, Control) or Control()
        if control.restart <= worker.started:
            control.restart = math.nextafter(worker.started, math.inf)
            tx.put(CONTROL, control)

    driver.transact(work)
