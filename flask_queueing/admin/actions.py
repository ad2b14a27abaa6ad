"""What an operator can do to jobs: retry, delete, hurry or cancel them."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import signals
from ..app.announcements import announce_duplicates
from ..app.logs import read_log
from ..drivers.base import Driver, Move, Transaction
from ..errors import StoreUnavailable
from ..format.outcomes import Cancelled, Ending
from ..format.payload import Payload
from ..format.presence import CANCEL, Cancellation
from ..format.stored import State, StoredJob
from ..format.tokens import worker_of
from ..jobs.current import running_attempt
from ..rules.settling import Settlement
from ..rules.wait_lists import give_up_turn
from ..support.chunks import chunks
from .presence import WorkerActions
from .requests import Requests

log = logging.getLogger("flask_queueing")

_CHUNK = 500
WAITING: tuple[State, ...] = ("queued", "delayed")
UNFINISHED: tuple[State, ...] = (*WAITING, "running")

Action = Callable[[Settlement, StoredJob, Payload], bool]


class JobActions(WorkerActions):
    """Each action takes ids, skips the jobs in the wrong state, and returns the ids it acted on."""

    def ids(self, state: State, *, queue: str | None = None, label: str | None = None) -> list[str]:
        """All ids in a state, so that acting on them cannot chase jobs that come back to it."""
        return self.driver.browse(state, 0, 2**31 - 1, queue=queue, label=label)[0]

    def retry(self, ids: Iterable[str]) -> list[str]:
        """Queue failed jobs again."""

        def retry(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            status = job.read_status()
            # A job that RQ failed by itself was never counted as failed by its flows.
            if not settlement.flows.revive(job.id, payload, reopen=status.failed):
                return False
            settlement.tx.move(Move(job, "queued", status.afresh()))
            return True

        return self._act(sorted(ids), ("failed",), retry)  # Ids sort in the order of dispatch.

    def forget(self, ids: Iterable[str], *, older_than: float = 0) -> list[str]:
        """Delete failed jobs."""

        def forget(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            if older_than and job.due > settlement.tx.now - older_than:
                return False
            if not job.read_status().failed:
                settlement.flows.end(job.id, payload, "failed")
            settlement.flows.abandon(payload.parent)
            settlement.delete(job, "failed")
            return True

        return self._act(ids, ("failed",), forget)

    def run_now(self, ids: Iterable[str], *, end_waits: bool = False) -> list[str]:
        """Skip delays and sleeps. With `end_waits`, a `step.wait_for` times out now, too."""
        can_end = ("sleep", "event") if end_waits else ("sleep",)

        def hurry(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            status = job.read_status()
            if status.pause is None:
                settlement.tx.move(Move(job, "queued"))
            elif status.pause.kind in can_end:
                pause = replace(status.pause, cut_short=True)
                settlement.tx.move(Move(job, "queued", replace(status, pause=pause)))
            return status.pause is None or status.pause.kind in can_end

        return self._act(ids, ("delayed",), hurry)

    def cancel(self, ids: Iterable[str]) -> list[str]:
        """A waiting job is cancelled now. A running one is killed within a heartbeat.

        If SQLite is locked, a waiting job is cancelled by the first worker that gets the lock.
        """
        acted: list[str] = []
        for some in chunks(dict.fromkeys(ids), _CHUNK):
            acted += self._cancel_or_ask(some)
        tell_running_attempt(acted)
        return acted

    def cancel_waiting(self, ids: Iterable[str]) -> list[str]:
        """Like `cancel`, but a job that has started meanwhile is left to finish."""
        acted: list[str] = []
        for some in chunks(ids, _CHUNK):
            cancelled = self._cancel(some, WAITING)
            self._announce_cancelled(cancelled)
            acted += cancelled
        return acted

    def store_requests(self) -> None:
        """Carry out what has been waiting for SQLite's lock."""
        self.store_control_changes()
        for name, cancellation in self.requests.cancellations().items():
            try:
                self._announce_cancelled(self._cancel(cancellation.ids))
            except StoreUnavailable:
                raise
            except Exception:  # No job is claimed while a request waits, so this one has to go.
                log.exception("Could not cancel %s.", ", ".join(cancellation.ids))
            self.requests.remove(name)

    def clear(self, queue: str | None = None) -> int:
        """Delete the jobs that wait. To their locks and flows, it is as if they were cancelled."""

        def clear(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            if waited_for := job.read_status().waited_for:
                give_up_turn(settlement.tx, waited_for)
            settlement.delete(job, "cancelled")
            settlement.call_off(job, payload, self._cancellation_of(job))
            return True

        ids = [job_id for state in WAITING for job_id in self.ids(state, queue=queue)]
        return len(self._act(ids, WAITING, clear))

    def _cancel_or_ask(self, ids: list[str]) -> list[str]:
        acted: dict[str, signals.JobRef | None] = {}
        if not self._unless_locked(lambda: acted.update(self._cancel(ids))):
            jobs = [job for job in self.driver.jobs(ids).values() if job.state in UNFINISHED]
            if any(map(self._runs_on_first_release, jobs)):
                acted = self._cancel(ids)  # Its worker looks only in the database.
            elif jobs:
                acted = dict.fromkeys(job.id for job in jobs)
                self.requests.add(Cancellation(list(acted)))
        self._announce_cancelled(acted)
        return list(acted)

    def _runs_on_first_release(self, job: StoredJob) -> bool:
        worker = self.find_worker(worker_of(job.token)) if job.token else None
        return worker is not None and worker.is_of_first_release

    def _cancel(
        self, ids: list[str], states: tuple[State, ...] = UNFINISHED
    ) -> dict[str, signals.JobRef | None]:
        """The jobs that it has acted on, with None for those that a worker has yet to stop."""
        cancelled: dict[str, signals.JobRef] = {}

        def cancel(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            cancelled.pop(job.id, None)
            if job.state == "running":
                settlement.tx.put(CANCEL + job.id, True)
                return bool(job.token)
            settlement.apply(job, payload, self._cancellation_of(job))
            cancelled[job.id] = signals.JobRef(job.id, payload.name, job.queue)
            return True

        return {job_id: cancelled.get(job_id) for job_id in self._act(ids, states, cancel)}

    def _announce_cancelled(self, acted: dict[str, signals.JobRef | None]) -> None:
        for job in filter(None, acted.values()):
            signals.emit(signals.job_cancelled, self.runtime.app, job=job)

    def _cancellation_of(self, job: StoredJob) -> Ending:
        """A job that has begun may have steps to undo."""
        if not job.read_status().has_log:
            return Ending(Cancelled())
        commit_log = read_log(self.runtime, self.connection, job.id)
        return Ending(
            Cancelled(), log=commit_log.summary(job.token, Cancelled(), job.read_status())
        )

    def _act(self, ids: Iterable[str], states: tuple[State, ...], action: Action) -> list[str]:
        def work(tx: Transaction, some: list[str]) -> tuple[list[str], list[Any]]:
            settlement, found = Settlement(tx, self.driver.clock()), tx.jobs(some)
            jobs = [
                (found[i], found[i].read_payload())
                for i in some
                if i in found and found[i].state in states
            ]
            settlement.flows.prepare(payload for _, payload in jobs)
            acted = [job.id for job, payload in jobs if action(settlement, job, payload)]
            return acted, settlement.flows.duplicates

        total = []
        for some in chunks(dict.fromkeys(ids), _CHUNK):
            acted, duplicates = self.driver.transact(partial(work, some=some))
            announce_duplicates(self.runtime.app, duplicates)
            total += acted
        return total


def tell_running_attempt(cancelled: Iterable[str]) -> None:
    """If a job cancels others, those that were claimed together with it must not start."""
    if attempt := running_attempt.get(None):
        attempt.note_cancelled(cancelled)


def cancel_requests(driver: Driver, ids: Iterable[str]) -> set[str]:
    """Those of these running jobs that someone has asked to cancel."""
    ids = set(ids)
    waiting = Requests(driver).cancelled_ids() & ids  # Read first, as it goes once it is stored.
    stored = driver.read([CANCEL + job_id for job_id in ids])
    return waiting | {key.removeprefix(CANCEL) for key in stored}
