"""Unique and debounced jobs. The lock is a record that holds the id of the job that has the key."""

from ..drivers.base import Driver, Transaction
from ..format.payload import Payload
from ..support.ids import time_of


def take_unique_lock(tx: Transaction, job_id: str, payload: Payload) -> bool:
    """False if an equal job has the key."""
    if tx.get(payload.unique, str) not in (None, job_id):
        return False
    tx.put(payload.unique, job_id, payload.unique_for)
    return True


def release_unique_lock(tx: Transaction, job_id: str, payload: Payload) -> None:
    # After `unique_for`, the key may belong to another job.
    if payload.unique and tx.get(payload.unique, str) == job_id:
        tx.delete(payload.unique)


def may_be_queued(tx: Transaction, job_id: str, payload: Payload) -> bool:
    """Apply the rule to a new job. False if it is a duplicate."""
    if payload.debounce:
        # The earlier jobs with this key will skip themselves. This one may have come late.
        tx.put(payload.unique, max(job_id, tx.get(payload.unique, str) or ""))
        return True
    return not payload.unique or take_unique_lock(tx, job_id, payload)


def is_superseded(driver: Driver, job_id: str, payload: Payload) -> bool:
    """Whether a later job with the same key has taken the place of a debounced one."""
    return driver.get(payload.unique, str) not in (None, job_id)


def may_wait_longer(
    tx: Transaction, job_id: str, payload: Payload, limit: float, *, is_superseded: bool
) -> bool:
    """Whether a debounced job may be skipped, when its key must get a run within `limit`."""
    key = f"unserved:{payload.unique}"
    since = tx.get(key, float) or time_of(job_id)  # the first dispatch since the last run
    may_wait = is_superseded and tx.now - since < limit
    tx.put(key, since if may_wait else None, 2 * limit)
    return may_wait
