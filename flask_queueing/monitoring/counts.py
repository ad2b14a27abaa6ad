"""Counts for pages that cannot wait. A database takes long to count a million rows."""

import logging
import threading
import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from ..drivers.base import Driver, FairKeys, Transaction
from ..errors import QueueError
from ..format.stored import State

log = logging.getLogger("flask_queueing")

Counts = dict[str, dict[State, int]]

_KEY, _TURN = "census", "census:turn"
_KEYS_SHOWN = 5  # for each queue
_SHORTEST_REST = 1
_LONGEST_COUNT = 30  # seconds, after which whoever is counting is taken to have died


class CachedCounts(Struct):
    """How many jobs each queue has in each state, and when they were counted."""

    counts: Counts | None  # None until a large store has been counted once
    taken: float | None = None  # None if it was just now
    fair_keys: dict[str, FairKeys] = {}

    @classmethod
    def take(cls, driver: Driver) -> "CachedCounts":
        """Count now, however long that takes."""
        return cls(driver.counts(), None, driver.fair_keys(_KEYS_SHOWN))

    @classmethod
    def read(cls, driver: Driver) -> "CachedCounts":
        """A small store is counted now. For a large one, it is the result of the last `retake`."""
        if driver.counts_quickly():
            return cls.take(driver)
        return driver.get(_KEY, cls) or cls(None, 0)

    def total(self, state: State, queue: str = "") -> int | None:
        if self.counts is None:
            return None
        return sum(n.get(state, 0) for name, n in self.counts.items() if queue in ("", name))


def counts_no_older_than(driver: Driver, seconds: float) -> tuple[Counts, float]:
    """The counts, and their age. A large store is counted for next time, on another thread."""
    if driver.counts_quickly():
        return driver.counts(), 0
    last = driver.get(_KEY, CachedCounts)
    if last and last.counts is not None and last.taken:
        age = driver.now() - last.taken
        if 0 <= age <= seconds:
            _in_the_background(lambda: retake(driver))
            return last.counts, age
    counted, duration = _count(driver)
    _in_the_background(lambda: _store(driver, counted, duration))
    return counted.counts or {}, 0


def retake(driver: Driver) -> None:
    """Count, unless that would have the store counting for more than a tenth of its time."""

    def take_turn(tx: Transaction) -> bool:
        if free := not tx.get(_TURN, bool):
            tx.put(_TURN, True, _LONGEST_COUNT)
        return free

    if not driver.get(_TURN, bool) and driver.transact(take_turn):
        _store(driver, *_count(driver))


def _count(driver: Driver) -> tuple[CachedCounts, float]:
    """The counts, and the seconds that it took to get them."""
    started = time.monotonic()
    return CachedCounts.take(driver), time.monotonic() - started


def _store(driver: Driver, counted: CachedCounts, seconds: float) -> None:
    def store(tx: Transaction) -> None:
        tx.load([_KEY, _TURN])
        tx.put(_KEY, replace(counted, taken=tx.now - seconds), 86400)
        tx.put(_TURN, True, max(9 * seconds, _SHORTEST_REST))

    driver.transact(store)


def _in_the_background(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            work()
        except QueueError as error:  # If it lasts, whoever next has to count will meet it too.
            log.debug("Could not count the jobs: %s", error)

    threading.Thread(target=run, name="counting", daemon=True).start()
