"""Putting jobs, chains and batches into a store."""

from collections.abc import Sequence
from typing import Any

from ..drivers.base import Driver, Transaction
from ..format.plans import Plan
from ..format.stored import NewJob
from .flows import Flows


def enqueue(driver: Driver, plans: Sequence[Plan], **where: Any) -> list[NewJob]:
    """Store plans atomically. Returns the jobs that were skipped as duplicates."""
    plain = []
    for plan in plans:
        if not isinstance(plan, NewJob) or plan.read_payload().unique:
            return driver.transact(lambda tx: start(tx, plans), **where)
        plain.append(plan)
    driver.push(plain, **where)  # No rule applies to these, so nothing has to be read.
    return []


def start(tx: Transaction, plans: Sequence[Plan]) -> list[NewJob]:
    """Like `enqueue`, inside a transaction."""
    flows = Flows(tx)
    flows.start(plans)
    return flows.duplicates
