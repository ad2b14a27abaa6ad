"""Where a stock `rq worker -S json` enters. RQ moves the job; we run it and apply what follows."""

import math
import os
from functools import cache
from typing import Any

import rq
from flask.cli import ScriptInfo, load_dotenv

from .app.announcements import announce_duplicates
from .app.logs import log_stores
from .app.runtime import EXTENSION, Runtime
from .attempts.attempt import Attempt
from .attempts.setup import Setup
from .drivers.base import KEPT, Move, Transaction
from .drivers.rq import RqDriver, leases
from .drivers.rq.layout import CENTURY, ENDED_IN_PLACE, PREFIX
from .errors import JobFailed
from .format.outcomes import (
    Done,
    Ending,
    Failed,
    Final,
    Outcome,
    Retry,
    Skipped,
    Snoozed,
    Suspended,
    Waiting,
)
from .format.stored import StoredJob
from .rules.locks import free_abandoned
from .rules.settling import Settled, Settlement, settle
from .rules.spent_logs import delete_spent_logs
from .support.ids import new_id

_POLL_FOR_LOCK = 2  # Nothing wakes a job that RQ holds, so it looks again this often.


@cache
def _runtime() -> Runtime:
    load_dotenv()
    app = ScriptInfo(app_import_path=os.environ.get("FLASK_APP")).load_app()
    runtime: Runtime = app.extensions[EXTENSION]
    runtime.subscriptions.all()  # This imports the `tasks`, and the jobs of blueprints.
    return runtime


def perform(payload: Any) -> rq.Retry | None:
    """The function that every one of our jobs names, with its payload as the argument."""
    job, runtime = rq.get_current_job(), _runtime()
    setup = Setup(runtime, runtime.connections.get("redis"))
    driver = setup.connection.driver
    assert job is not None and isinstance(driver, RqDriver)
    with driver.link.client() as redis:
        redis.hset(f"{PREFIX}job:{job.id}", "fq_token", f"rq-{new_id()}")
    stored = driver.jobs([job.id])[job.id]
    attempt = Attempt(setup, stored)
    ending = _run(driver, attempt)
    settled = driver.transact(lambda tx: _settle_in_place(tx, stored, ending, driver.clock()))
    announce_duplicates(runtime.app, settled.duplicates)
    for hook in settled.hooks:
        _call_hook(driver, Attempt(setup, hook, cause=attempt.error))
    driver.purge()  # There may be none of our own workers to do it.
    delete_spent_logs(driver, log_stores(runtime, setup.connection))

    outcome = ending.outcome
    keep_for = outcome.keep_for if isinstance(outcome, Done | Skipped) else None
    job.result_ttl, job.failure_ttl = math.ceil(keep_for or 0), CENTURY
    if isinstance(outcome, Failed):
        # RQ logs what is raised here, and an encrypted job's own error may quote its arguments.
        if attempt.error is None or attempt.payload.encrypted:
            raise JobFailed(str(outcome.failure))
        raise attempt.error
    if isinstance(outcome, Waiting):
        free_abandoned(driver)
    if isinstance(outcome, Final):
        return None
    return rq.Retry(max=2**31, interval=math.ceil(_delay_of(outcome, driver.now())))


def _delay_of(outcome: Outcome, now: float) -> float:
    if isinstance(outcome, Retry | Snoozed | Waiting):
        return _POLL_FOR_LOCK if outcome.delay is None else outcome.delay
    if isinstance(outcome, Suspended):
        is_sleep = outcome.pause.kind == "sleep"
        return max((outcome.pause.until or now) - now, 0) if is_sleep else _POLL_FOR_LOCK
    return 0


def _call_hook(driver: RqDriver, call: Attempt) -> None:
    """If this process dies, our workers rescue the call when its lease ends, or RQ fails it."""
    settle(driver, [(call.stored, _run(driver, call))])


def _run(driver: RqDriver, attempt: Attempt) -> Ending:
    with leases.renewed(driver.link, attempt.stored.id, attempt.stored.queue):
        return attempt.run()


def _settle_in_place(tx: Transaction, stored: StoredJob, ending: Ending, clock: float) -> Settled:
    """Settle as usual, except that the job itself only gets its new status. RQ will move it."""
    settled = Settlement(tx, clock, keep_hooks=True).run([(stored, ending)])
    moves = [*tx.change.moves, *(Move(job, None) for job in tx.change.finished)]
    tx.change.finished.clear()
    tx.change.moves = [_in_place(move) if move.job is stored else move for move in moves]
    return settled


def _in_place(move: Move) -> Move:
    """If this process dies before RQ has moved a job that has ended, the job must not end twice."""
    has_ended = move.state is None or move.state in KEPT
    return Move(move.job, "running", move.status, move.delay, ENDED_IN_PLACE if has_ended else "")
