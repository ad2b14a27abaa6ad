"""Storing outcomes: each job's next state, with all that follows from it, in one transaction."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from . import gates
from .drivers.base import Driver, Move, Transaction
from .errors import StoreUnavailable
from .ledger import BATCH, Ledger
from .message import Attempt, Body, Hook, Message, Notes, Stored, encode, new_id
from .options import Defaults
from .outcome import Ended, Outcome, describe

log = logging.getLogger("flask_queueing")

FAILURE = "failed:"  # the label of a failed job goes on with "<job>|<error>"
KEEP_CANCELLED = 3600
_HISTORY = 10


@dataclass
class Settled:
    hooks: list[Stored] = field(default_factory=list)  # calls of `failed()`, already claimed
    duplicates: list[Message] = field(default_factory=list)
    stale: set[str] = field(default_factory=set)  # jobs that another worker has taken over


def settle(driver: Driver, ended: Sequence[Ended], *, keep_hooks: bool = True) -> Settled:
    """With `keep_hooks`, the caller will run the hooks. Otherwise they are queued for anyone."""
    try:
        return driver.transact(lambda tx: Settlement(tx, driver.clock(), keep_hooks).run(ended))
    except StoreUnavailable:
        raise
    except Exception as error:
        # One job that cannot be settled must not hold up the others, nor stop the worker.
        total = Settled()
        if len(ended) == 1:
            log.exception("The outcome of job %s could not be stored, so it fails.", ended[0][0].id)
            attempt = Attempt(1, driver.clock(), 0, "failed", describe(error))
            move = Move(ended[0][0], "failed", Notes(history=(attempt,)))
            driver.transact(lambda tx: tx.move(move))
            return total
        for one in ended:
            settled = settle(driver, [one], keep_hooks=keep_hooks)
            total.hooks += settled.hooks
            total.duplicates += settled.duplicates
            total.stale |= settled.stale
        return total


class Settlement:
    def __init__(self, tx: Transaction, clock: float, keep_hooks: bool = False) -> None:
        self.tx = tx
        self._clock = clock
        self._keep_hooks = keep_hooks
        self.ledger = Ledger(tx)
        self._settled = Settled(duplicates=self.ledger.duplicates)

    def run(self, ended: Sequence[Ended]) -> Settled:
        tx, involved = self.tx, []
        for job, outcome in ended:
            kind = outcome.kind
            if kind == "returned":
                notes = replace(job.read_notes(), solo=True) if outcome.solo else None
                tx.move(Move(job, "queued", notes, front=True))
            elif kind != "detached":
                body = job.read_body()
                has_ties = body.unique or body.parent or job.raw_notes or outcome.keep_for
                if kind != "done" or has_ties:
                    involved.append((job, body, outcome))
                else:
                    tx.change.finished.append(job)
        # These have effects beyond their own row, so first make sure that they are still ours.
        current = tx.jobs([job.id for job, _, _ in involved])
        self.ledger.prepare(body for _, body, _ in involved)
        for job, body, outcome in involved:
            if job.id in current and current[job.id].token == job.token:
                self.apply(job, body, outcome)
            else:
                self._settled.stale.add(job.id)
                tx.change.finished.append(job)  # Only what is left of the old claim goes.
        return self._settled

    def apply(self, job: Stored, body: Body, outcome: Outcome) -> None:
        tx, ledger, notes = self.tx, self.ledger, job.read_notes()
        if notes.failed:  # `rq requeue` has revived it behind our back.
            ledger.reopen(body.parent)
            notes = notes.afresh()
        if notes.waited_for and not outcome.passed and outcome.line != notes.waited_for:
            gates.leave(tx, notes.waited_for)  # It was woken for a turn that it did not take.
        if outcome.kind == "waiting":
            since = (notes.unknown_since or self._clock) if outcome.failure else None
            notes = replace(notes, waited_for=outcome.line, unknown_since=since)
            tx.move(gates.hold(tx, job, notes, outcome.line, outcome.delay))
            return
        if outcome.members:
            ledger.start(outcome.members, BATCH + body.batch)
        if outcome.kind in ("done", "skipped") and not outcome.keep_for:
            tx.change.finished.append(job)
            ledger.end(job.id, body, "done")
            return
        notes = self._noted(notes, outcome)
        if outcome.kind == "retry":
            tx.move(Move(job, "delayed" if outcome.delay else "queued", notes, outcome.delay or 0))
        elif outcome.kind == "failed":
            self._fail(job, body, outcome, notes)
        elif outcome.kind == "cancelled":
            tx.move(Move(job, "cancelled", notes, KEEP_CANCELLED))
            ledger.end(job.id, body, "cancelled")
        else:
            tx.move(Move(job, "done", notes, outcome.keep_for or 0))
            ledger.end(job.id, body, "done")

    def _noted(self, notes: Notes, outcome: Outcome) -> Notes:
        if outcome.kind == "cancelled":
            return replace(notes, waited_for="")
        number, started = notes.attempts + 1, outcome.started or self._clock
        attempt = Attempt(number, started, outcome.seconds, outcome.kind, outcome.failure)
        return Notes(
            attempts=number,
            history=(*notes.history[1 - _HISTORY :], attempt),
            first_started=notes.first_started or self._clock - outcome.seconds,
            failed=outcome.kind == "failed",
            revived=notes.revived,
            solo=notes.solo,
            progress=outcome.progress,
            result=outcome.result,
        )

    def _fail(self, job: Stored, body: Body, outcome: Outcome, notes: Notes) -> None:
        assert outcome.failure
        label = f"{FAILURE}{body.name[:100]}|{outcome.failure.type[:80]}"
        self.tx.move(Move(job, "failed", notes, label=label))
        self.ledger.end(job.id, body, "failed")
        if not outcome.hook:
            return
        # The hook is a job of its own, stored with the failure, so a crash cannot skip it.
        hook = Hook(job.id, notes.attempts, outcome.failure)
        call = replace(body, hook=hook, unique="", parent="", retry_for=None)
        token = job.token if self._keep_hooks else ""
        title = f"{body.name}.failed"
        message = Message(new_id(), job.queue, title, call, Defaults().timeout, token=token)
        self.tx.push(message)
        if token:
            self._settled.hooks.append(Stored(message.id, job.queue, encode(call), b"", token, 0))
