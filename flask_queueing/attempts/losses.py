"""Settling attempts that could not report their own ending, because their process has gone."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from flask import Flask

from ..admin.actions import cancel_requests
from ..drivers.base import Driver
from ..format.failures import describe
from ..format.notices import InCircuit
from ..format.outcomes import (
    Cancelled,
    Ended,
    Ending,
    Failed,
    Outcome,
    Retry,
    Returned,
    Snoozed,
    Undecided,
)
from ..format.stored import StoredJob
from ..format.tokens import worker_of
from ..rules.settling import Settled, settle
from .attempt import Attempt
from .retries import WorkerWentSilent, error_behind
from .setup import Setup
from .suspicion import note_crash

log = logging.getLogger("flask_queueing")


@dataclass(frozen=True, slots=True)
class Loss:
    """An attempt that was killed, or whose worker has died."""

    job: StoredJob
    # Unless the attempt has committed, an error uses a try and an outcome applies as it is.
    cause: BaseException | Returned | Cancelled
    started: float = 0
    seconds: float = 0
    circuits: tuple[InCircuit, ...] = ()


def settle_losses(
    setup: Setup, losses: Sequence[Loss], *, keep_hooks: bool
) -> tuple[Settled, list[Ended]]:
    """Returns what `settle` does, and the endings that were stored. Only those are announced."""
    driver = setup.connection.driver
    losses = _blame_those_that_ran_alone(driver, losses)
    attempts = {loss.job.id: Attempt(setup, loss.job) for loss in losses}
    cancelled = cancel_requests(driver, attempts)
    ended = [
        (loss.job, _ending_of(attempts[loss.job.id], loss, is_cancelled=loss.job.id in cancelled))
        for loss in losses
    ]
    settled = settle(driver, ended, keep_hooks=keep_hooks)
    stored = [(job, ending) for job, ending in ended if job.id not in settled.stale]
    with _app_context(setup.runtime.app):
        for job, ending in stored:
            attempts[job.id].announce(ending.outcome)
    return settled, stored


def _blame_those_that_ran_alone(driver: Driver, losses: Sequence[Loss]) -> list[Loss]:
    """A rescuer goes by tokens, which do not show that a job was moved to a process of its own."""
    alone = note_crash(driver, [loss.job for loss in losses if loss.cause == Returned(solo=True)])
    return [
        replace(loss, cause=WorkerWentSilent(worker_of(loss.job.token)))
        if loss.job.id in alone
        else loss
        for loss in losses
    ]


def _ending_of(attempt: Attempt, loss: Loss, *, is_cancelled: bool) -> Ending:
    payload, cause = attempt.payload, loss.cause
    outcome: Outcome
    receipt = None if payload.foreign else attempt.commits.revoke()
    if attempt.commits.log.steps.has_checkpoint_by(loss.job.token):
        attempt.start_tries_afresh()
    if receipt:
        outcome = receipt.outcome
        if is_cancelled and isinstance(outcome, Retry | Snoozed):
            outcome = Cancelled(had_started=True)
    elif is_cancelled:
        outcome = Cancelled(had_started=bool(loss.started))
    elif not isinstance(cause, BaseException):
        outcome = cause
    elif attempt.knows_its_class or payload.foreign or payload.hook:
        outcome = attempt.decide(cause)
    else:
        outcome = Undecided(describe(error_behind(cause)))
    is_its_own_fault = isinstance(outcome, Retry | Failed | Undecided) and outcome.failure
    circuits = loss.circuits if is_its_own_fault else ()
    summary = attempt.log_summary(outcome)
    return Ending(outcome, loss.started, loss.seconds, log=summary, circuits=circuits)


@contextmanager
def _app_context(app: Flask) -> Iterator[None]:
    """An app context in which a teardown function's error cannot stop the worker."""
    context = app.app_context()
    context.push()
    try:
        yield
    finally:
        try:
            context.pop()
        except Exception:
            log.exception("A teardown function raised.")
