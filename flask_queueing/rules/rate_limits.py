"""The limits behind `RateLimited`. Each is a log of the starts in its latest period."""

from ..drivers.base import Transaction

_ENTRIES_PER_PERIOD = 100


def take_start(tx: Transaction, key: str, limit: int, period: float) -> float | None:
    """Count one start. If the limit has been reached, return the wait for the next one instead."""
    log = tx.get(key, list[tuple[float, int]]) or []
    log = [(moment, starts) for moment, starts in log if moment + period > tx.now]
    if sum(starts for _, starts in log) >= limit:
        oldest, _ = log[0]
        return oldest + period - tx.now
    # Starts that are close together share one entry, which has the time of the latest.
    width, starts = period / _ENTRIES_PER_PERIOD, 1
    if log and log[-1][0] // width == tx.now // width:
        starts += log.pop()[1]
    tx.put(key, [*log, (tx.now, starts)], period)
    return None


def hold_starts(tx: Transaction, name: str, seconds: float) -> None:
    """Let no job start behind the limits whose key has the digest `name`, whatever their rate."""
    if seconds > time_held(tx, name):
        tx.put(hold_key(name), tx.now + seconds, seconds)


def time_held(tx: Transaction, name: str) -> float:
    return max((tx.get(hold_key(name), float) or 0) - tx.now, 0)


def hold_key(name: str) -> str:
    return f"hold:{name}"
