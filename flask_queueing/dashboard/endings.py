"""How a job that has left the store ended.

A job that succeeds leaves no record, and every other way out leaves one for an hour. So a job that
was in the store within that hour, and has no such record, has succeeded.
"""

from collections.abc import Sequence

from ..drivers.base import Driver
from ..jobs.info import JobInfo
from ..monitoring.recent import Recent
from ..rules.departures import REMEMBERED_FOR, state_in_store

_AS_SHOWN = {"failed": "deleted", "cancelled": "deleted"}


def can_still_succeed(job: JobInfo) -> bool:
    """Whether it will have succeeded if it goes without a record."""
    is_hook = job.title == f"{job.name}.failed"  # A call of `failed()` also goes if it raises.
    return job.kept_until is None and not is_hook


def ending_of(driver: Driver, job_id: str, attempts: Sequence[Recent], seen: float) -> str | None:
    """One of "done", "skipped", "cancelled", "duplicate" and "deleted". None if nobody knows.

    `attempts` has the latest first. `seen` is when a page last showed the job.
    """
    if attempts and attempts[0].outcome in ("done", "skipped", "cancelled"):
        return attempts[0].outcome
    if departed_as := state_in_store(driver, job_id):
        return _AS_SHOWN.get(departed_as, departed_as)
    return "done" if driver.now() - seen < REMEMBERED_FOR else None
