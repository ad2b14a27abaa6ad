"""Finding the job that crashes its process, among all those that were in it.

They go back at no cost, marked as `solo`. On threads each then runs alone. On an event loop, where
there can be thousands, they run in groups, and a group that crashes is split again. A record for
each job holds how far that has got, so the search also goes on if whole workers die.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from ..drivers.base import Driver, Transaction
from ..format.stored import StoredJob

SPLIT_INTO = 4

_SUSPECT = "suspect:"
_REMEMBERED_FOR = 86400


class Suspicion(Struct, omit_defaults=True):
    """Without this record, a job that is `solo` runs alone."""

    group: int = 1  # the most jobs that may be in its process
    alone_under: str = ""  # the token of the claim under which it had a process to itself


def note_crash(driver: Driver, jobs: Sequence[StoredJob]) -> set[str]:
    """These jobs were lost together. Returns the ids of those that had a process to themselves."""

    def work(tx: Transaction) -> set[str]:
        tx.load(_SUSPECT + job.id for job in jobs)
        alone = set()
        for job in jobs:
            earlier = tx.get(_SUSPECT + job.id, Suspicion) or Suspicion(len(jobs))
            if earlier.alone_under == job.token:
                alone.add(job.id)
            else:
                group = math.ceil(min(earlier.group, len(jobs)) / SPLIT_INTO)
                tx.put(_SUSPECT + job.id, Suspicion(group), _REMEMBERED_FOR)
        return alone

    return driver.transact(work) if jobs else set()


def next_group(driver: Driver, jobs: Sequence[StoredJob], *, may_share: bool) -> list[StoredJob]:
    """The first of some suspects, with those after it that may run in the same process."""
    jobs = jobs if may_share else jobs[:1]

    def work(tx: Transaction) -> list[StoredJob]:
        limit = (tx.get(_SUSPECT + jobs[0].id, Suspicion) or Suspicion()).group
        tx.load(_SUSPECT + job.id for job in jobs[:limit])
        group: list[StoredJob] = []
        for job in jobs[:limit]:
            limit = min(limit, (tx.get(_SUSPECT + job.id, Suspicion) or Suspicion()).group)
            if len(group) >= limit:
                break
            group.append(job)
        if len(group) == 1:
            tx.put(_SUSPECT + jobs[0].id, Suspicion(1, jobs[0].token), _REMEMBERED_FOR)
        return group

    return driver.transact(work)
