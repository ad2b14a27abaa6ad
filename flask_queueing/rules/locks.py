"""The locks behind `WithoutOverlapping`."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ..drivers.base import Driver, Move, Transaction
from ..format.status import JobStatus
from ..format.stored import StoredJob
from .wait_lists import key_of_wait_list, wait_to_be_woken

OVERLAP = "overlap:"


class Lock(Struct):
    """It has `size` slots. Jobs that run one after another in the same thread may share a slot."""

    size: int
    holders: dict[str, str] = {}  # each job's id, with the token of its claim
    wait_lists: list[str] = msgspec.field(default_factory=list, name="lines")
    shared_slots: dict[str, str] = {}  # for each holder that shares a slot, the name of that slot

    def slots_taken(self) -> set[str]:
        return {self.shared_slots.get(job_id, job_id) for job_id in self.holders}

    def has_room(self) -> bool:
        return len(self.slots_taken()) < self.size


class Hold(NamedTuple):
    """One attempt's hold on one lock."""

    key: str
    job_id: str
    token: str


def acquire(
    tx: Transaction,
    key: str,
    size: int,
    job: StoredJob,
    *,
    came_from: str | None = None,
    shared_slot: str | None = None,
) -> bool:
    """`came_from` is the wait list that the job was on. More jobs may be waiting behind it."""
    lock = tx.get(key, Lock) or Lock(size)
    lock.size = size
    if lock.holders.get(job.id) == job.token:
        return True
    if job.id in lock.holders:
        if not _is_still_claimed(tx, job):
            return False  # The job has gone to another worker, and may be running there.
        del lock.holders[job.id]  # An earlier attempt of this job has left it behind.
        lock.shared_slots.pop(job.id, None)
        tx.put(key, lock)
    if shared_slot not in lock.shared_slots.values() and not lock.has_room():
        return False
    lock.holders[job.id] = job.token
    if shared_slot:
        lock.shared_slots[job.id] = shared_slot
    if came_from and came_from not in lock.wait_lists:
        lock.wait_lists.append(came_from)
    tx.put(key, lock)
    return True


def release(tx: Transaction, holds: Iterable[Hold]) -> None:
    """Each slot that becomes free wakes one job of each queue that waits for the lock."""
    holds = list(holds)
    tx.load(hold.key for hold in holds)
    for key, job_id, token in holds:
        lock = tx.get(key, Lock)
        if lock is None or lock.holders.get(job_id) != token:
            continue
        del lock.holders[job_id]
        shared_slot = lock.shared_slots.pop(job_id, None)
        tx.put(key, lock if lock.holders else None)
        if shared_slot not in lock.shared_slots.values():
            for wait_list in lock.wait_lists:
                tx.wake(wait_list, 1)


def wait_for_lock(tx: Transaction, job: StoredJob, status: JobStatus, wait_list: str) -> Move:
    """Where a job that was refused a lock goes. The lock may have been released since then."""
    key = key_of_wait_list(wait_list)
    lock = tx.get(key, Lock)
    if lock is None or lock.has_room():
        return Move(job, "queued", status, front=True)
    if wait_list not in lock.wait_lists:
        lock.wait_lists.append(wait_list)
        tx.put(key, lock)
    return wait_to_be_woken(tx, job, status, wait_list)


def free_abandoned(driver: Driver) -> None:
    """Release the locks of attempts that were killed, and so could not say which they held."""
    holds = [
        Hold(OVERLAP + key, job_id, token)
        for key, lock in driver.records(OVERLAP, Lock).items()
        for job_id, token in lock.holders.items()
    ]
    jobs = driver.jobs({hold.job_id for hold in holds}) if holds else {}
    tokens = {job.id: job.token for job in jobs.values()}
    if abandoned := [hold for hold in holds if tokens.get(hold.job_id) != hold.token]:
        driver.transact(lambda tx: release(tx, abandoned))


def _is_still_claimed(tx: Transaction, job: StoredJob) -> bool:
    stored = tx.jobs([job.id]).get(job.id)
    return stored is not None and stored.token == job.token
