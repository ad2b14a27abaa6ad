"""Running jobs in the calling process, with no waiting: the `sync` connection, and `drain()`."""

import contextvars
import threading
import time
from itertools import count

from .drivers.memory import MemoryDriver
from .enqueue import report
from .errors import QueueError
from .execute import Execution, Executor
from .message import Stored
from .options import Defaults
from .runtime import Runtime
from .settle import settle

_MOST_ROUNDS = 10_000
_PURGE_EVERY = 60


class InlineWorker:
    def __init__(self, runtime: Runtime, driver: MemoryDriver) -> None:
        self.driver = driver
        self._runtime = runtime
        self._tokens = count()
        self._purge_at = time.monotonic() + _PURGE_EVERY
        self._thread = threading.local()

    def drain(self) -> int:
        """Run jobs until none is left, and return how many attempts that took."""
        if getattr(self._thread, "draining", False):
            return 0  # A job has dispatched another. The loop further up will reach it.
        self._thread.draining = True
        try:
            # An empty context, so that jobs no more see the caller's request than on a worker.
            return contextvars.Context().run(self._drain)
        finally:
            self._thread.draining = False
            self.driver.skipped = 0

    def _drain(self) -> int:
        driver, executor = self.driver, Executor(self._runtime, self.driver, Defaults())
        attempts = rounds = 0
        round_began = 0.0  # A round takes in the jobs that were due when it began.
        while polled := driver.poll().waits:
            queue = min(polled, key=polled.__getitem__)
            if polled[queue] <= 0:
                for job in driver.claim(queue, 1, f"inline.0.{next(self._tokens)}"):
                    if job.due > round_began:
                        rounds, round_began = rounds + 1, driver.now()
                    attempts += self._run(executor, job)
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

    def _run(self, executor: Executor, job: Stored) -> bool:
        executor.memo.clear()
        outcome = Execution(executor, job).run()
        settled = settle(self.driver, [(job, outcome)])
        report(self._runtime.app, (), settled.duplicates)
        for hook in settled.hooks:
            self._run(executor, hook)
        return outcome.kind != "waiting"
