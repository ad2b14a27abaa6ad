"""Taking the locks and the rate limits' starts for all the jobs of a claim at once.

A job names its locks in `middleware()`, so that is called ahead of the job's turn. The answer is
only a forecast. At its turn the job loads its models afresh and is asked again, and whatever it
then needs and has no pass for, it gets from the store by itself.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from itertools import takewhile

from ..app.restoring import find_spec, restore_jobs
from ..drivers.base import Transaction
from ..errors import QueueError
from ..format.notices import Notice, Reserving
from ..format.payload import Payload, encode
from ..format.stored import StoredJob
from ..jobs.current import running_attempt
from ..jobs.interrupts import Interrupt
from ..rules.rate_limits import give_back_starts
from ..rules.reserving import ClosedCircuit, Need, Needs, Slot, reserve
from .attempt import Attempt
from .carrying import carried_by_a_group, values_to_share
from .claim_cache import ClaimCache
from .context import Forecast
from .setup import Setup

log = logging.getLogger("flask_queueing")

_CIRCUIT_PASS_LASTS = 10  # seconds


class Reservable(ABC):
    """A middleware that can let a job through before the job's turn."""

    @abstractmethod
    def need(self, job_name: str) -> Need: ...


class Reservations:
    """Reserves for the claims of one thread, and learns which job classes that is worth it for."""

    def __init__(self, setup: Setup, tell_worker: Callable[[Notice], None]) -> None:
        self._setup, self._driver, self._tell_worker = setup, setup.connection.driver, tell_worker
        self.has_limits: dict[str, bool] = {}  # by job class, as far as it has been seen
        self._considered: set[str] = set()  # the ids of the claim in hand

    def make(self, first: Attempt, others: Iterable[StoredJob]) -> None:
        """Reserve for a job that is about to start, and for those that will follow it."""
        job_class = first.payload.job
        self.has_limits[job_class] = True
        if not self._is_worth_it(first.stored):
            return
        # If the jobs behind one that has waited got its lock now, it would have to wait again.
        next_in_line = takewhile(lambda job: not _has_waited(job), others)
        jobs = [first.stored, *filter(self._is_worth_it, next_in_line)]
        self._considered.update(job.id for job in jobs)
        if len(jobs) == 1:
            return
        # A fresh context keeps what `middleware()` sets away from the job that runs next.
        wanted = Context().run(self._foresee, jobs)
        self.has_limits[job_class] = bool(wanted)
        if wanted:
            with suppress(QueueError):  # Each job then asks for itself, and meets the error.
                self._reserve(first.cache, wanted)

    def end_claim(self, cache: ClaimCache) -> None:
        """The supervisor sees to the locks that were not used."""
        self._considered = set()
        self._give_back_starts(cache)

    def _give_back_starts(self, cache: ClaimCache) -> None:
        unused, cache.starts = cache.starts, {}

        def give_back(tx: Transaction) -> None:
            tx.load(unused)
            for starts in unused.values():
                give_back_starts(tx, starts)

        if unused:
            with suppress(QueueError):  # They then count as if they had been used.
                self._driver.transact(give_back)

    def _is_worth_it(self, job: StoredJob) -> bool:
        """A job that has been on a wait list has to tell those behind it, and so asks by itself."""
        if job.id in self._considered or _has_waited(job):
            return False
        payload = job.read_payload()
        return self.has_limits.get(payload.job, False) and not payload.hook

    def _foresee(self, jobs: list[StoredJob]) -> Needs:
        alike: defaultdict[tuple[str, bytes], list[tuple[StoredJob, Payload]]] = defaultdict(list)
        for job in jobs:
            payload = job.read_payload()
            if (values := values_to_share(self._setup.runtime, payload)) is not None:
                alike[payload.job, encode(values)].append((job, payload))
        needs: dict[str, list[Need]] = {}
        for some in alike.values():
            try:
                needs.update(self._needs_of(some))
            except (Exception, Interrupt, SystemExit) as error:
                # The job will meet this again at its turn. Its text may quote an argument.
                log.debug("Asking for middleware ahead raised %s.", type(error).__name__)
        return [(job, needs[job.id]) for job in jobs if needs.get(job.id)]

    def _needs_of(self, jobs: list[tuple[StoredJob, Payload]]) -> Iterable[tuple[str, list[Need]]]:
        """These jobs are of one class, and may share a session. Nothing of it is committed."""
        runtime, first = self._setup.runtime, jobs[0][1]
        spec, forecast = find_spec(first), Forecast(runtime, self._setup.connection.name)
        running_attempt.set(forecast)
        with runtime.app.app_context(), carried_by_a_group(runtime, first, shared=True):
            instances = restore_jobs(runtime, spec, [payload for _, payload in jobs])
            found = []
            for (stored, payload), job in zip(jobs, instances, strict=True):
                if not isinstance(job, Exception):
                    layers: list[object] = [*forecast.middleware_of(job, spec, stored, payload)]
                    limits = [each for each in layers if isinstance(each, Reservable)]
                    found.append((stored.id, [limit.need(payload.job) for limit in limits]))
            forecast.rollback()
        return found

    def _reserve(self, cache: ClaimCache, wanted: Needs) -> None:
        locks = {
            job.id: keys
            for job, needs in wanted
            if (keys := [need.key for need in needs if isinstance(need, Slot)])
        }
        if locks:
            self._tell_worker(Reserving(locks))
            cache.locks.update(locks)  # If the store's answer is lost, they may be held anyway.
        self._give_back_starts(cache)
        ended = cache.holds_to_release({key for keys in locks.values() for key in keys})
        asked_at = time.monotonic()
        reserved = self._driver.transact(lambda tx: reserve(tx, wanted, ended))
        cache.refusals.update(reserved.refusals)
        cache.held_back.update(reserved.held_back)
        cache.starts = reserved.starts
        for key, starts in reserved.starts.items():
            cache.expiry[key] = asked_at + starts.rate.lead
        for job_id, need in reserved.passes:
            cache.passes.add((job_id, need.key))
            if isinstance(need, ClosedCircuit):
                cache.expiry[need.key] = asked_at + _CIRCUIT_PASS_LASTS


def _has_waited(job: StoredJob) -> bool:
    return bool(job.raw_status and job.read_status().waited_for)
