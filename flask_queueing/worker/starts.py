"""How long a child may take to start, and what follows when one does not."""

import logging
import math
import os
import time

from ..app.runtime import LOADED_AT

log = logging.getLogger("flask_queueing")

_MOST_FAILURES = 6  # in a row, before a worker with no child left gives up
_LONGEST_BACKOFF = 30
_LEASES_TO_START = 6  # times QUEUE_RETRY_AFTER, up to `_USUAL_LIMIT`
_USUAL_LIMIT = 60
_SLOWNESS = 5  # A child may always take this many times as long to load as the supervisor did.


class Starts:
    """The recent history of a worker's attempts to start a child."""

    def __init__(self, lease: float, processes: int) -> None:
        own_load = time.monotonic() - LOADED_AT
        crowding = math.ceil(processes / (os.cpu_count() or 1))
        usual = min(_LEASES_TO_START * lease, _USUAL_LIMIT)
        self._limit = max(usual, _SLOWNESS * own_load * crowding)
        self.slow_after = lease  # From then on, nobody should count on a child that is starting.
        self.has_succeeded = False
        self.met_another_version = False
        self.problem = ""  # why the latest start failed
        self.fatal_problem = ""  # why the worker gives up
        self._failures = 0
        self._failed_at = self._next_at = -math.inf

    @property
    def limit(self) -> float:
        """It grows after a failure, in case the machine is only slow."""
        return self._limit * (1 + self._failures)

    @property
    def may_try(self) -> bool:
        return not self.fatal_problem and time.monotonic() >= self._next_at

    def succeeded(self) -> None:
        self.has_succeeded, self.problem, self._failures = True, "", 0

    def failed(self, how: str, born: float, *, may_give_up: bool, is_mistake: bool = False) -> None:
        """A mistake in the very first child is one in the set-up, which no retry would mend."""
        if born < self._failed_at:
            return  # Children that were started together count as one failure.
        self.problem = f"A worker process {how}."
        self._failures += 1
        backoff = min(2 ** (self._failures - 1), _LONGEST_BACKOFF)
        self._failed_at = time.monotonic()
        self._next_at = self._failed_at + backoff
        if is_mistake and not self.has_succeeded:
            self.fatal_problem = f"{self.problem} See its output above."
        elif may_give_up and self._failures >= _MOST_FAILURES:
            self.fatal_problem = f"{self.problem} {self._failures} starts in a row have failed."
        else:
            log.error("%s Trying again in %d s.", self.problem, backoff)
