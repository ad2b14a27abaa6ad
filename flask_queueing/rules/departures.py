"""Telling a job that has run from one that has left the store in another way.

A finished job is simply deleted. Every other way out leaves a record for a while.
"""

from ..drivers.base import Driver, Transaction
from ..format.plans import BATCH, CANCELLED_CHAIN, CHAIN, BatchRecord, ChainRecord
from ..format.stored import NewJob

REMEMBERED_FOR = 3600
_DEPARTED = "departed:"


def note_departure(tx: Transaction, some_id: str, state: str) -> None:
    """`state` is what the handle of this job or flow will say from now on."""
    tx.put(_DEPARTED + some_id, state, REMEMBERED_FOR)


def state_in_store(driver: Driver, some_id: str) -> str | None:
    """The state of a job, a chain or a batch. None if the store has no trace of it."""
    if job := driver.jobs([some_id]).get(some_id):
        return job.shown_state
    if batch := driver.get(BATCH + some_id, BatchRecord):
        return batch.state
    if chain := driver.get(CHAIN + some_id, ChainRecord):
        return "failed" if chain.failed else "running"
    if driver.get(CANCELLED_CHAIN + some_id, bool):
        return "cancelled"
    state, _, _ = (driver.get(_DEPARTED + some_id, str) or "").partition(" of ")
    return state or None


def note_duplicate(tx: Transaction, job: NewJob) -> None:
    note_departure(tx, job.id, f"duplicate of {job.duplicate_of}")


def holder_of_duplicate(driver: Driver, job_id: str) -> str | None:
    _, _, holder = (driver.get(_DEPARTED + job_id, str) or "").partition(" of ")
    return holder or None
