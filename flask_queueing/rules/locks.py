"""The locks behind `WithoutOverlapping`."""

from functools import partial

import msgspec
from msgspec import Struct

from ..drivers.base import Driver, Move, Transaction
from ..format.status import JobStatus
from ..format.stored import StoredJob
from .wait_lists import key_of_wait_list, wait_to_be_woken

OVERLAP = "overlap:"


class Lock(Struct):
    """At most `size` attempts hold it at once."""

    size: int
    holders: dict[str, str] = {}  # each job's id, with the token of its claim
    wait_lists: list[str] = msgspec.field(default_factory=list, name="lines")


def acquire(
    tx: Transaction, key: str, size: int, job: StoredJob, came_from: str | None = None
) -> bool:
    """`came_from` is the wait list that the job was on. More jobs may be waiting behind it."""
    lock = tx.get(key, Lock) or Lock(size)
    lock.size = size
    if job.id not in lock.holders and len(lock.holders) >= size:
        return False
    lock.holders[job.id] = job.token
    if came_from and came_from not in lock.wait_lists:
        lock.wait_lists.append(came_from)
    tx.put(key, lock)
    return True


def release(tx: Transaction, key: str, job_id: str, token: str) -> None:
    lock = tx.get(key, Lock)
    if lock and lock.holders.get(job_id) == token:
        del lock.holders[job_id]
        tx.put(key, lock if lock.holders else None)
        for wait_list in lock.wait_lists:
            tx.wake(wait_list, 1)


def wait_for_lock(tx: Transaction, job: StoredJob, status: JobStatus, wait_list: str) -> Move:
    """Where a job that was refused a lock goes. The lock may have been released since then."""
    key = key_of_wait_list(wait_list)
    lock = tx.get(key, Lock)
    if lock is None or len(lock.holders) < lock.size:
        return Move(job, "queued", status, front=True)
    if wait_list not in lock.wait_lists:
        lock.wait_lists.append(wait_list)
        tx.put(key, lock)
    return wait_to_be_woken(tx, job, status, wait_list)


def free_abandoned(driver: Driver) -> None:
    """Release the locks of attempts that were killed before they could do it themselves."""
    held = [
        (OVERLAP + key, job_id, token)
        for key, lock in driver.records(OVERLAP, Lock).items()
        for job_id, token in lock.holders.items()
    ]
    jobs = driver.jobs({job_id for _, job_id, _ in held}) if held else {}
    for key, job_id, token in held:
        if job_id not in jobs or jobs[job_id].token != token:
            driver.transact(partial(release, key=key, job_id=job_id, token=token))
