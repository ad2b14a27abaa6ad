"""Noticing that the store's clock has been set back, without reading every saved schedule.

Each transaction that works out a slot leaves a reading of the clock, as the key of an empty record.
They share no record, so none has to wait for another. Only the latest reading matters.
"""

from ..drivers.base import Driver, Transaction
from ..jobs.schedule import CLOCK_CORRECTION
from ..support.ids import new_id

_READING = "schedule-clock:"
_KEPT = 400 * 86400
_FORGOTTEN_AT_ONCE = 1000


def note_clock(tx: Transaction) -> None:
    tx.put(f"{_READING}{int(tx.now):012d}:{new_id()}", True, _KEPT)


def was_clock_far_ahead(driver: Driver, now: float) -> bool:
    return any(_is_far_ahead(key, now) for key in driver.scan(_READING, 1, reverse=True))


def readings_far_ahead(driver: Driver, now: float) -> list[str]:
    return [key for key in driver.scan(_READING) if _is_far_ahead(key, now)]


def outdated_readings(driver: Driver) -> list[str]:
    return list(driver.scan(_READING, _FORGOTTEN_AT_ONCE, offset=1, reverse=True))


def _is_far_ahead(key: str, now: float) -> bool:
    return int(key.split(":")[1]) > now + CLOCK_CORRECTION
