"""Putting jobs, chains and batches into a store."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..drivers.base import Driver, Transaction
from ..format.plans import BatchPlan, ChainPlan, Plan
from ..format.stored import NewJob
from .flows import Flows
from .saved_schedules import CHANGE_JOB


def enqueue(driver: Driver, plans: Sequence[Plan], **where: Any) -> list[NewJob]:
    """Store plans atomically. Returns the jobs that were skipped as duplicates."""
    plain = []
    for plan in plans:
        if not isinstance(plan, NewJob) or _has_shared_key(plan):
            return driver.transact(lambda tx: start(tx, plans), **where)
        plain.append(plan)
    driver.push(plain, **where)  # No rule applies to these, so nothing has to be read.
    return []


def takes_shared_keys(plans: Iterable[Plan | None]) -> bool:
    """Whether starting these plans may write a record that another dispatch can want too."""
    for plan in plans:
        if isinstance(plan, NewJob) and _has_shared_key(plan):
            return True
        if isinstance(plan, ChainPlan) and takes_shared_keys(plan.steps):
            return True
        if isinstance(plan, BatchPlan) and takes_shared_keys(
            [*plan.members, plan.then, plan.finally_]
        ):
            return True
    return False


def start(tx: Transaction, plans: Sequence[Plan]) -> list[NewJob]:
    """Like `enqueue`, inside a transaction."""
    flows = Flows(tx)
    flows.start(plans)
    return flows.duplicates


def _has_shared_key(job: NewJob) -> bool:
    payload = job.read_payload()
    return bool(payload.unique or payload.event_key or payload.job == CHANGE_JOB)
