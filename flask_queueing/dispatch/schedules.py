"""Dispatching a schedule's job when its slot comes."""

from ..app.announcements import announce_stored
from ..app.drafts import draft
from ..app.runtime import Runtime
from ..drivers.base import Driver, Transaction
from ..format.plans import Plan
from ..format.stored import NewJob
from ..jobs.schedule import Schedule, for_many_runs
from ..rules.enqueueing import start
from ..rules.schedules import take_slot, wait_for_slot


def fire(schedule: Schedule, runtime: Runtime, driver: Driver) -> float:
    """If a slot is due, queue the jobs of its group. Returns the wait until the next slot."""
    group = runtime.registered.group_of(schedule)

    def work(tx: Transaction) -> tuple[list[Plan], list[NewJob], float]:
        fired = [plans[due.key] for due in take_slot(tx, group)]
        return fired, start(tx, fired), wait_for_slot(tx, schedule)

    with runtime.app.app_context():
        with for_many_runs():
            plans = {each.key: draft(runtime, each.job).build() for each in group}
        fired, duplicates, wait = driver.transact(work)
        announce_stored(runtime.app, fired, duplicates)
    return wait
