"""Running jobs in the calling process, with no waiting: the `sync` connection, and `drain()`."""

import contextvars
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from itertools import count

from flask import has_app_context

from ..app.announcements import announce_duplicates
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..drivers.memory import MemoryDriver
from ..errors import QueueError
from ..format.outcomes import Outcome, Waiting
from ..format.stored import StoredJob
from ..format.tokens import Token
from ..rules.settling import settle
from .attempt import Attempt, Setup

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

    def drain(self) -> int:
        """Run jobs until none is left, and return how many attempts that took."""
        if getattr(self._thread, "draining", False):
            return 0  # A job has dispatched another. The loop further up will reach it.
        self._thread.draining = True
        try:
            # In an empty context, a job cannot see the caller's request, just as on a worker.
            with self._callers_session_set_aside():
                return contextvars.Context().run(self._drain)
        finally:
            self._thread.draining = False
            self.driver.skipped = 0

    def _callers_session_set_aside(self) -> AbstractContextManager[None]:
        database = self._setup.runtime.database
        return database.session_set_aside() if database and has_app_context() else nullcontext()

    def _drain(self) -> int:
        driver = self.driver
        attempts = rounds = 0
        round_began = 0.0  # A round takes in the jobs that were due when it began.
        while polled := driver.poll().waits:
            queue = min(polled, key=polled.__getitem__)
            if polled[queue] <= 0:
                token = Token("inline", "0", str(next(self._tokens)))
                for job in driver.claim(queue, 1, str(token)):
                    if job.due > round_began:
                        rounds, round_began = rounds + 1, driver.now()
                    if not isinstance(self._run(job), Waiting):
                        attempts += 1
            elif driver.claimed():
                time.sleep(0.01)  # Another thread's job may hold what this one waits for.
            else:
                driver.skipped += polled[queue]
            if rounds > _MOST_ROUNDS:
                raise QueueError(f"Jobs remain after {rounds:,} rounds. Does one queue itself?")
        if time.monotonic() > self._purge_at:
            self._purge_at = time.monotonic() + _PURGE_EVERY
            driver.purge()
        return attempts

    def _run(self, job: StoredJob, cause: BaseException | None = None) -> Outcome:
        attempt = Attempt(self._setup, job, cause=cause)
        ending = attempt.run()
        settled = settle(self.driver, [(job, ending)])
        announce_duplicates(self._setup.runtime.app, settled.duplicates)
        if isinstance(attempt.error, KeyboardInterrupt):
            raise attempt.error
        for hook in settled.hooks:
            self._run(hook, attempt.error)
        return ending.outcome
