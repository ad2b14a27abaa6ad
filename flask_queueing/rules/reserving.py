"""Getting many jobs past their locks and limits in one transaction, before any of them starts.

The jobs will run one after another in one thread, so those that need the same lock share a slot.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..drivers.base import Transaction
from ..format.outcomes import Blocked
from ..format.stored import StoredJob
from ..support.ids import new_id
from . import locks
from .circuits import Circuit
from .rate_limits import Rate, ReservedStarts, try_to_start
from .wait_lists import wait_list_at


class Slot(NamedTuple):
    """One of the `size` slots of a lock."""

    key: str
    size: int


class ClosedCircuit(NamedTuple):
    """A circuit breaker that has seen no failure."""

    key: str


Need = Slot | Rate | ClosedCircuit
Needs = Sequence[tuple[StoredJob, Sequence[Need]]]  # for each job, outermost first


@dataclass(slots=True)
class Reserved:
    """What the store has granted, and what it has refused."""

    passes: list[tuple[str, Slot | ClosedCircuit]] = field(default_factory=list)  # with a job's id
    starts: dict[str, ReservedStarts] = field(default_factory=dict)  # by limit
    refusals: dict[str, Blocked] = field(default_factory=dict)  # by lock or limit
    held_back: set[str] = field(default_factory=set)  # the ids of the jobs that were refused


def reserve(tx: Transaction, wanted: Needs, ended: Iterable[locks.Hold]) -> Reserved:
    """`ended` has the holds of the thread's earlier jobs, which may not have been settled yet."""
    tx.load(_records(wanted))
    locks.release(tx, ended)
    reserved, slot = Reserved(), new_id()
    for job, needs in wanted:
        for need in needs:
            if isinstance(need, ClosedCircuit) and tx.get(need.key, Circuit) is not None:
                break  # Each job has to ask for itself, because the one before may have failed.
            if refusal := reserved.refusals.get(need.key) or _take(tx, need, job, slot, reserved):
                reserved.refusals[need.key] = refusal
                reserved.held_back.add(job.id)
                break
    return reserved


def _take(tx: Transaction, need: Need, job: StoredJob, slot: str, into: Reserved) -> Blocked | None:
    wait_list = wait_list_at(need.key, job.queue)
    if isinstance(need, Rate):
        if refusal := try_to_start(tx, need, wait_list, within=need.lead):
            return refusal
        starts = ReservedStarts(need, wait_list, tx.now + need.lead)
        into.starts.setdefault(need.key, starts).left += 1
    elif isinstance(need, Slot) and not locks.acquire(tx, *need, job, shared_slot=slot):
        return Blocked(wait_list)
    else:
        into.passes.append((job.id, need))
    return None


def _records(wanted: Needs) -> Iterable[str]:
    for job, needs in wanted:
        for need in needs:
            if isinstance(need, Rate):
                yield from need.records(wait_list_at(need.key, job.queue))
            else:
                yield need.key
