"""Cancelling the members that wait in a batch that has been halted.

A member that is claimed cancels itself, but one that is delayed or waits for an event would not be
claimed for long. So the transaction that halts a batch leaves a `Sweep`, which the workers carry
out piece by piece. It goes on watching the running members, since they may yet begin to wait.
"""

from ..drivers.base import Transaction
from ..format.plans import BATCH, BatchRecord
from ..format.stored import StoredJob
from ..rules.batch_members import HALTED, Sweep, read_some_titles
from .actions import UNFINISHED, JobActions
from .members import states_of, waiting_jobs_in

_AT_ONCE = 500


def sweep_halted_batches(admin: JobActions) -> bool:
    """Cancel some members of each halted batch. True if there may be more to do at once."""
    has_more = False
    for batch_id, sweep in admin.driver.records(HALTED, Sweep).items():
        has_more |= _sweep(admin, batch_id, sweep)
    return has_more


def _sweep(admin: JobActions, batch_id: str, sweep: Sweep) -> bool:
    driver = admin.driver
    batch = driver.get(BATCH + batch_id, BatchRecord)
    if batch is None or not _needs_sweeping(batch):
        driver.transact(lambda tx: _end_sweep(tx, batch_id))
        return False
    positions = range(sweep.position, min(sweep.position + _AT_ONCE, batch.total))
    ids = [*sweep.unfinished, *(read_some_titles(driver, batch_id, positions) if positions else ())]
    jobs = [job for job in waiting_jobs_in(driver, ids) if batch.stopped or not _was_retried(job)]
    with admin.runtime.app.app_context():
        cancelled = admin.cancel_waiting(job.id for job in jobs)
    states = states_of(driver, ids)
    following = Sweep(positions.stop, tuple(i for i in ids if states.get(i) in UNFINISHED))

    def advance(tx: Transaction) -> None:
        if tx.get(HALTED + batch_id, Sweep) == sweep:
            tx.put(HALTED + batch_id, following)

    if following != sweep:
        driver.transact(advance)
    return bool(cancelled) or following.position < batch.total


def _needs_sweeping(batch: BatchRecord | None) -> bool:
    """Someone may have retried the failed members, or a worker of 0.1.0 finished the batch."""
    return batch is not None and batch.halted and batch.finished is None


def _end_sweep(tx: Transaction, batch_id: str) -> None:
    if not _needs_sweeping(tx.get(BATCH + batch_id, BatchRecord)):
        tx.delete(HALTED + batch_id)


def _was_retried(job: StoredJob) -> bool:
    """A member that is retried by hand, or by `rq requeue`, runs while others are still failed."""
    status = job.read_status()
    return status.revived or status.failed
