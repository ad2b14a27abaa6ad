"""What an operator can do to jobs: retry, delete, hurry or cancel them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import signals
from ..app.announcements import announce_duplicates
from ..app.connections import Connection
from ..app.logs import read_log
from ..app.runtime import Runtime
from ..drivers.base import Driver, Move, Transaction
from ..format.outcomes import Cancelled, Ending
from ..format.payload import Payload
from ..format.presence import CANCEL
from ..format.stored import State, StoredJob
from ..jobs.current import running_attempt
from ..rules.settling import Settlement
from ..rules.wait_lists import give_up_turn
from ..support.chunks import chunks

_CHUNK = 500
WAITING: tuple[State, ...] = ("queued", "delayed")

Action = Callable[[Settlement, StoredJob, Payload], bool]


class JobActions:
    """Each action takes ids, skips the jobs in the wrong state, and returns the ids it acted on."""

    def __init__(self, runtime: Runtime, connection: Connection) -> None:
        self.runtime = runtime
        self.connection = connection
        self.driver = connection.driver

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
        """A waiting job is cancelled now. A running one is killed within a heartbeat."""
        cancelled: dict[str, signals.JobRef] = {}

        def cancel(settlement: Settlement, job: StoredJob, payload: Payload) -> bool:
            cancelled.pop(job.id, None)
            if job.state == "running":
                settlement.tx.put(CANCEL + job.id, True)
                return bool(job.token)
            settlement.apply(job, payload, self._cancellation_of(job))
            cancelled[job.id] = signals.JobRef(job.id, payload.name, job.queue)
            return True

        acted = self._act(ids, (*WAITING, "running"), cancel)
        tell_running_attempt(acted)
        for job_id in cancelled.keys() & acted:
            signals.emit(signals.job_cancelled, self.runtime.app, job=cancelled[job_id])
        return acted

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

    def _cancellation_of(self, job: StoredJob) -> Ending:
        """A job that has begun may have steps to undo."""
        if not job.read_status().has_log:
            return Ending(Cancelled())
        log = read_log(self.runtime, self.connection, job.id)
        return Ending(Cancelled(), log=log.summary(job.token, Cancelled()))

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
    return {key.removeprefix(CANCEL) for key in driver.read([CANCEL + job_id for job_id in ids])}
