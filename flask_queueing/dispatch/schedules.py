"""Dispatching a schedule's job when its slot comes."""

from ..app.announcements import announce_stored
from ..app.drafts import draft
from ..app.runtime import Runtime
from ..drivers.base import Driver, Transaction
from ..format.plans import Plan
from ..format.stored import NewJob
from ..jobs.schedule import Schedule
from ..rules.enqueueing import start
from ..rules.schedules import take_slot


def fire(schedule: Schedule, runtime: Runtime, driver: Driver) -> float:
    """Queue the job if a slot is due. Returns the wait until the next slot."""

    def work(tx: Transaction) -> tuple[list[Plan], list[NewJob], float]:
        is_due, wait = take_slot(tx, schedule)
        fired = [plan] if is_due else []
        return fired, start(tx, fired), wait

    with runtime.app.app_context():
        plan = draft(runtime, schedule.job).build()
        fired, duplicates, wait = driver.transact(work)
        announce_stored(runtime.app, fired, duplicates)
    return wait
