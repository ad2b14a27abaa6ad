"""Putting steps into a store, and saying so."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from flask import Flask

from . import signals
from .drivers.base import Driver, Transaction
from .ledger import Ledger
from .message import Message
from .plans import Step

log = logging.getLogger("flask_queueing")


def enqueue(driver: Driver, steps: Sequence[Any], **where: Any) -> list[Message]:
    """Store steps atomically. Returns the jobs that were skipped as duplicates."""
    for step in steps:
        if type(step) is not Message or step.body.unique:
            return driver.transact(lambda tx: start(tx, steps), **where)
    driver.push(steps, **where)
    return []


def start(tx: Transaction, steps: Sequence[Step]) -> list[Message]:
    ledger = Ledger(tx)
    ledger.start(steps)
    return ledger.duplicates


def report(app: Flask, steps: Iterable[Step], duplicates: Sequence[Message]) -> None:
    for message in duplicates:
        log.info("Skipped %s: an equal job is queued or running.", message.body.name)
        signals.emit(signals.job_duplicate, app, job=_ref(message))
    if signals.job_queued.receivers:
        skipped = {message.id for message in duplicates}
        for step in steps:
            if isinstance(step, Message) and step.id not in skipped:
                signals.emit(signals.job_queued, app, job=_ref(step))


def _ref(message: Message) -> signals.JobRef:
    return signals.JobRef(message.id, message.body.name, message.queue)
