"""Where a stock `rq worker -S json` enters. RQ moves the job; we run it and apply what follows."""

import math
import os
from functools import cache
from typing import Any

from flask.cli import ScriptInfo, load_dotenv
from rq import Retry, get_current_job

from . import gates
from .drivers.base import Move, Transaction
from .drivers.rq import RqDriver
from .drivers.rq.layout import CENTURY, PREFIX, key_of
from .enqueue import report
from .errors import JobFailed
from .execute import Execution, Executor
from .message import Stored, new_id
from .options import Defaults
from .outcome import Outcome
from .runtime import EXTENSION, Runtime
from .settle import Settled, Settlement, settle

_POLL_FOR_LOCK = 2  # Nothing wakes a job that RQ holds, so it looks again this often.


@cache
def _runtime() -> Runtime:
    load_dotenv()
    app = ScriptInfo(app_import_path=os.environ.get("FLASK_APP")).load_app()
    runtime: Runtime = app.extensions[EXTENSION]
    return runtime


def perform(payload: Any) -> Retry | None:
    """The function that every one of our jobs names, with its payload as the argument."""
    job, runtime = get_current_job(), _runtime()
    driver = runtime.real_driver("redis")
    assert job is not None and isinstance(driver, RqDriver)
    with driver.link.client() as redis:
        redis.hset(f"{PREFIX}job:{job.id}", "fq_token", f"rq-{new_id()}")
    stored = driver.jobs([job.id])[job.id]
    executor = Executor(runtime, driver, Defaults())
    outcome = Execution(executor, stored).run()

    settled = driver.transact(lambda tx: _settle_in_place(tx, stored, outcome, driver.clock()))
    report(runtime.app, (), settled.duplicates)
    error = executor.last_error
    for hook in settled.hooks:
        _call_hook(driver, Execution(executor, hook))
    driver.purge()  # There may be none of our own workers to do it.

    job.result_ttl, job.failure_ttl = math.ceil(outcome.keep_for or 0), CENTURY
    if outcome.kind == "failed":
        # RQ logs what is raised here, and an encrypted job's own error may quote its arguments.
        raise (
            error[1]
            if error and not stored.read_body().encrypted
            else JobFailed(str(outcome.failure))
        )
    if outcome.kind == "waiting":
        gates.free_abandoned(driver)
    if outcome.kind in ("retry", "waiting"):
        delay = _POLL_FOR_LOCK if outcome.delay is None else math.ceil(outcome.delay)
        return Retry(max=2**31, interval=delay)
    return None


def _call_hook(driver: RqDriver, call: Execution) -> None:
    hook = call.stored
    with driver.link.client() as redis:
        # Should this process die, RQ fails the call when its claim expires, and it can be retried.
        expiry = {f"{hook.id}:{hook.token}": driver.now() + call.timeout}
        redis.zadd(key_of("running", hook.queue), expiry, xx=True)
    settle(driver, [(hook, call.run())])


def _settle_in_place(tx: Transaction, stored: Stored, outcome: Outcome, clock: float) -> Settled:
    """Settle as usual, but of the job's own move keep only the notes."""
    settled = Settlement(tx, clock, keep_hooks=True).run([(stored, outcome)])
    tx.change.finished.clear()
    tx.change.moves = [
        Move(stored, "running", move.notes) if move.job is stored else move
        for move in tx.change.moves
    ]
    return settled
