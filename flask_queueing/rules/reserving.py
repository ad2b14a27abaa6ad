"""Getting many jobs past their locks and limits in one transaction, before any of them starts.

The jobs will run one after another in one thread, so those that need the same lock share a slot.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..drivers.base import Transaction
from ..format.outcomes import Blocked
from ..format.stored import StoredJob
from ..support.ids import new_id
from . import locks
from .circuits import Circuit
from .rate_limits import Rate, try_to_start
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

    granted: defaultdict[str, list[Need]] = field(default_factory=lambda: defaultdict(list))
    refusals: dict[str, Blocked] = field(default_factory=dict)  # by lock or limit
    held_back: set[str] = field(default_factory=set)  # the ids of the jobs that were refused
    at: float = 0  # by the store's clock; it is only read if there is a rate among the needs


def reserve(tx: Transaction, wanted: Needs, ended: Iterable[locks.Hold]) -> Reserved:
    """`ended` has the holds of the thread's earlier jobs, which may not have been settled yet."""
    tx.load(_records(wanted))
    locks.release(tx, ended)
    reserved, slot = Reserved(), new_id()
    for job, needs in wanted:
        for need in needs:
            wait_list, refusal = wait_list_at(need.key, job.queue), None
            if need.key in reserved.refusals:
                refusal = reserved.refusals[need.key]
            elif isinstance(need, Rate):
                refusal, reserved.at = try_to_start(tx, need, wait_list, within=need.lead), tx.now
            elif isinstance(need, Slot):
                if not locks.acquire(tx, need.key, need.size, job, shared_slot=slot):
                    refusal = Blocked(wait_list)
            elif tx.get(need.key, Circuit):
                break  # Each job has to ask for itself, because the one before may have failed.
            if refusal:
                reserved.refusals[need.key] = refusal
                reserved.held_back.add(job.id)
                break
            reserved.granted[job.id].append(need)
    return reserved


def _records(wanted: Needs) -> Iterable[str]:
    for job, needs in wanted:
        for need in needs:
            if isinstance(need, Rate):
                yield from need.records(wait_list_at(need.key, job.queue))
            else:
                yield need.key
