"""Putting a job aside while one of its steps sleeps or waits.

Such a job is delayed until its time is up, and labelled with the key of the record that it waits
on. Whoever changes that record wakes it, so a waiting job costs the workers nothing.
"""

from ..drivers.base import Move, Transaction
from ..format.status import JobStatus, Pause
from ..format.stored import StoredJob

NEVER = 50 * 365 * 86400  # the delay of a job that waits without a time limit
AWAITS = "awaits:"
_EVERY_JOB = 2**31 - 1


def put_aside(tx: Transaction, job: StoredJob, status: JobStatus, pause: Pause) -> Move:
    delay = NEVER if pause.until is None else pause.until - tx.now
    if delay <= 0:
        return Move(job, "queued", status)
    return Move(job, "delayed", status, delay, label=AWAITS + pause.key if pause.key else "")


def wake_jobs_awaiting(tx: Transaction, key: str) -> None:
    tx.wake(AWAITS + key, _EVERY_JOB)
