"""Deleting the commit logs of jobs that have gone.

A log may be in another store than its job. So the transaction that ends a job only notes its log
in a record, and the workers' upkeep deletes the logs that such records list.
"""

from collections.abc import Sequence

from msgspec import Struct

from ..drivers.base import KEPT, Driver, Transaction
from ..format.log_entries import Closed, Revoked
from ..support.ids import new_id
from .commit_log import KEEP_REVOKED, decode_entry, log_key, log_prefix
from .gathering import gatherings_of

_SPENT = "spent:"
# A log outlives its job by some seconds, because a Redis crash can bring back a job that just went.
_KEEP_SPENT = 5
_SPENT_AT_ONCE = 50


class SpentLogs(Struct, omit_defaults=True):
    """Logs to delete. They are noted in the transaction that ends their jobs."""

    sizes: dict[str, int] = {}  # by job id, for the logs that can be deleted without a look
    others: list[str] = []


class SpentLogList:
    """Collects the logs that one transaction has no more use for."""

    def __init__(self, tx: Transaction, clock: float) -> None:
        self._tx, self._clock = tx, clock
        self._lists: dict[float, SpentLogs] = {}

    def add(self, job_id: str, size: int | None = None, keep_for: float = 0) -> None:
        """Give the `size` of a log that can be deleted without a look at it."""
        if keep_for not in self._lists:
            self._lists[keep_for] = SpentLogs()
            # These keys sort by the moment from which their logs may be deleted.
            moment = int(self._clock + keep_for + _KEEP_SPENT)
            self._tx.put(f"{_SPENT}{moment:012d}:{new_id()}", self._lists[keep_for])
        if size is None:
            self._lists[keep_for].others.append(job_id)
        else:
            self._lists[keep_for].sizes[job_id] = size


def delete_spent_logs(driver: Driver, stores: Sequence[Driver]) -> bool:
    """Delete some of the logs whose jobs have gone. True if there may be more."""
    lists = driver.records(_SPENT, SpentLogs, _SPENT_AT_ONCE)
    due = {
        key: spent for key, spent in lists.items() if int(key.partition(":")[0]) <= driver.clock()
    }
    if not due:
        return False
    sizes: dict[str, int | None] = {}
    for spent in due.values():
        sizes |= spent.sizes | dict.fromkeys(spent.others)
    for job in driver.jobs(sizes).values():
        if job.state not in KEPT:  # Someone had taken it over, and will end it again.
            del sizes[job.id]
    for store in stores:
        _delete_logs(store, sizes)
    keys = [_SPENT + key for key in due]
    for job_id, size in sizes.items():
        if size is None:
            keys += driver.scan(gatherings_of(job_id))
    driver.transact(lambda tx: tx.delete(*keys))
    return len(due) == _SPENT_AT_ONCE


def _delete_logs(store: Driver, sizes: dict[str, int | None]) -> None:
    deleted: list[str] = []
    closed: list[str] = []
    for job_id, size in sizes.items():
        if size is not None:
            deleted += (log_key(job_id, place) for place in range(size))
            continue
        found = store.scan(log_prefix(job_id))
        if any(isinstance(decode_entry(raw), Revoked | Closed) for raw in found.values()):
            closed += found  # The attempt that lost its claim must still find its place taken.
        else:
            deleted += found

    def work(tx: Transaction) -> None:
        tx.delete(*deleted)
        for key in closed:
            tx.put(key, Closed(), KEEP_REVOKED)

    if deleted or closed:
        store.transact(work)
