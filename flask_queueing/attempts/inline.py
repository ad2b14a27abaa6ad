"""Running jobs in the calling process, with no waiting: the `sync` connection, and `drain()`."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from itertools import count

from flask import has_app_context
from msgspec.structs import replace

from ..admin.admin import Admin
from ..admin.halting import sweep_halted_batches
from ..app.announcements import announce_duplicates
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..drivers.memory import MemoryDriver
from ..errors import QueueError
from ..format.outcomes import RETURNED, Ending, Outcome, Returned, Suspended, Waiting
from ..format.stored import StoredJob
from ..format.tokens import Token
from ..rules.pauses import AWAITS, NEVER
from ..rules.settling import settle
from ..rules.spent_logs import delete_spent_logs
from .attempt import Attempt
from .claim_cache import ClaimCache
from .group import Group
from .grouping import claim_whole_groups, take_group
from .reservations import Reservations
from .setup import Setup

_MOST_ROUNDS = 10_000
_PURGE_EVERY = 60


class InlineWorker:
    """Runs the jobs of an in-memory store, and puts its clock forward instead of waiting."""

    def __init__(self, runtime: Runtime, connection: Connection) -> None:
        assert isinstance(connection.driver, MemoryDriver)
        self.driver = connection.driver
        self._setup = Setup(runtime, connection)
        self._tokens = count()
        self._purge_at = time.monotonic() + _PURGE_EVERY
        self._thread = threading.local()

    def drain(self, *, crash_at_checkpoints: bool = False) -> int:
        """Run jobs until none is left, and return how many attempts that took.

        A job that waits for an event stays, since only the caller can dispatch that.
        """
        if getattr(self._thread, "draining", False):
            return 0  # A job has dispatched another. The loop further up will reach it.
        self._thread.draining = True
        try:
            # In an empty context, a job cannot see the caller's request, just as on a worker.
            with self._callers_session_set_aside():
                setup = self._setup._replace(is_stopping=lambda: crash_at_checkpoints)
                return contextvars.Context().run(self._drain, setup)
        finally:
            self._thread.draining = False
            self.driver.skipped = 0

    def _callers_session_set_aside(self) -> AbstractContextManager[None]:
        database = self._setup.runtime.database
        return database.session_set_aside() if database and has_app_context() else nullcontext()

    def _drain(self, setup: Setup) -> int:
        driver = self.driver
        self._end_waits_that_are_over()
        attempts = rounds = 0
        round_began = 0.0  # A round takes in the jobs that were due when it began.
        while polled := driver.poll().waits:
            queue = min(polled, key=polled.__getitem__)
            if polled[queue] <= 0:
                token = str(Token("inline", "0", str(next(self._tokens))))
                jobs = claim_whole_groups(partial(driver.claim, queue, token=token), 1)
                if jobs and jobs[0].due > round_began:
                    rounds, round_began = rounds + 1, driver.now()
                outcomes = self._run_first_of(setup, jobs) if jobs else []
                attempts += sum(not isinstance(outcome, Waiting) for outcome in outcomes)
            elif sweep_halted_batches(Admin(setup.runtime, setup.connection)):
                continue
            elif driver.claimed():
                time.sleep(0.01)  # Another thread's job may hold what this one waits for.
            elif polled[queue] > NEVER / 2:
                break
            else:
                driver.skipped += polled[queue]
            if rounds > _MOST_ROUNDS:
                raise QueueError(f"Jobs remain after {rounds:,} rounds. Does one queue itself?")
        if time.monotonic() > self._purge_at:
            self._purge_at = time.monotonic() + _PURGE_EVERY
            driver.purge()
            delete_spent_logs(driver, [driver])
        return attempts

    def _end_waits_that_are_over(self) -> None:
        if not self.driver.labels(AWAITS):
            return
        admin, now = Admin(self._setup.runtime, self._setup.connection), datetime.now(UTC)
        for job in admin.each("delayed"):
            if job.waits_for == "event" and any(s.until and s.until <= now for s in job.steps[-1:]):
                job.end_wait()

    def _run_first_of(self, setup: Setup, jobs: list[StoredJob]) -> list[Outcome]:
        """Run the first job, or its bulk group. The others go back."""
        others = deque(jobs[1:])
        together = take_group(setup.runtime, jobs[0], others)
        if others:
            settle(self.driver, [(job, RETURNED) for job in others])
        if len(together) == 1:
            return [self._run(setup, jobs[0])]
        cache, reservations = ClaimCache(), Reservations(setup, tell_worker=lambda notice: None)
        group = Group(setup, together, cache)
        reservations.make(group.members[0], together[1:])
        endings = group.run()
        reservations.end_claim(cache)
        self._settle(setup, group.members, endings)
        if isinstance(group.error, KeyboardInterrupt):
            raise group.error
        return [ending.outcome for ending in endings if not isinstance(ending.outcome, Returned)]

    def _run(self, setup: Setup, job: StoredJob, cause: BaseException | None = None) -> Outcome:
        attempt = Attempt(setup, job, cause=cause)
        ending = attempt.run()
        if isinstance(ending.outcome, Suspended) and ending.outcome.pause.kind == "event":
            # Putting the clock forward for another job's delay must not make this wait time out.
            ending.outcome.pause = replace(ending.outcome.pause, until=None)
        self._settle(setup, [attempt], [ending])
        return ending.outcome

    def _settle(self, setup: Setup, attempts: Sequence[Attempt], endings: list[Ending]) -> None:
        """Store the endings, and make the calls of `failed()` that follow from them."""
        ended = [(each.stored, ending) for each, ending in zip(attempts, endings, strict=True)]
        settled = settle(self.driver, ended)
        announce_duplicates(setup.runtime.app, settled.duplicates)
        errors = {each.stored.id: each.error for each in attempts}
        for error in errors.values():
            if isinstance(error, KeyboardInterrupt):
                raise error
        for call in settled.hooks:
            hook = call.read_payload().hook
            self._run(setup, call, errors.get(hook.job_id) if hook else None)
