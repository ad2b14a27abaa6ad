"""The limits behind `RateLimited`. Each is a log of the starts in its latest period."""

from dataclasses import dataclass
from typing import NamedTuple

from ..drivers.base import Transaction
from ..format.outcomes import Blocked
from .wait_lists import is_occupied, mark_of, pass_turn_on, records_of_turn

_ENTRIES_PER_PERIOD = 100
_SHORTEST_LEAD = 0.08  # seconds

_Log = list[tuple[float, int]]  # moments, earliest first, and the number of starts at each


class Rate(NamedTuple):
    """At most `limit` starts in any `period`."""

    key: str
    name: str  # the digest of the user's key, which the limits of all periods share
    limit: int
    period: float

    @property
    def lead(self) -> float:
        """For how long a start that was reserved ahead of its job may be used."""
        return max(self.period / _ENTRIES_PER_PERIOD, _SHORTEST_LEAD)

    def records(self, wait_list: str, *, waited: bool = False) -> list[str]:
        of_wait_list = records_of_turn(wait_list) if waited else [mark_of(wait_list)]
        return [self.key, hold_key(self.name), *of_wait_list]


@dataclass(slots=True)
class ReservedStarts:
    """Starts that have been counted ahead, for whichever jobs of a claim come to the limit."""

    rate: Rate
    wait_list: str
    moment: float  # at which they are counted, by the store's clock
    left: int = 0


def try_to_start(
    tx: Transaction,
    rate: Rate,
    wait_list: str,
    *,
    waited: bool = False,
    others_wait: bool = False,
    within: float = 0,
) -> Blocked | None:
    """Count a start that comes `within` so many seconds, or say why the job has to wait."""
    tx.load(rate.records(wait_list, waited=waited))
    if not waited and is_occupied(tx, wait_list):
        return Blocked(wait_list, behind_others=True)
    if held := time_held(tx, rate.name):
        return Blocked(wait_list, held)
    log = _recent_starts(tx, rate)
    if sum(starts for _, starts in log) >= rate.limit:
        return Blocked(wait_list, _next_chance(log, rate, tx.now) - tx.now)
    _save(tx, rate, _with_a_start(log, tx.now + within, rate))
    if waited:
        pass_turn_on(tx, wait_list, others_wait=others_wait)
    return None


def give_back_starts(tx: Transaction, unused: ReservedStarts) -> None:
    """Take starts out of the log again. Their entry may have been given a later time since."""
    log = _recent_starts(tx, unused.rate)
    if unused.moment + unused.rate.period <= tx.now:
        return  # They have left the log already.
    for position, (counted_at, starts) in enumerate(log):
        if counted_at >= unused.moment:
            log[position] = counted_at, max(starts - unused.left, 0)
            _save(tx, unused.rate, [(moment, count) for moment, count in log if count])
            tx.wake(unused.wait_list, 1)
            return


def hold_starts(tx: Transaction, name: str, seconds: float) -> None:
    """Let no job start behind the limits whose key has the digest `name`, whatever their rate."""
    if seconds > time_held(tx, name):
        tx.put(hold_key(name), tx.now + seconds, seconds)


def time_held(tx: Transaction, name: str) -> float:
    return max((tx.get(hold_key(name), float) or 0) - tx.now, 0)


def hold_key(name: str) -> str:
    return f"hold:{name}"


def _recent_starts(tx: Transaction, rate: Rate) -> _Log:
    log = tx.get(rate.key, _Log) or []
    return [(moment, starts) for moment, starts in log if moment + rate.period > tx.now]


def _next_chance(log: _Log, rate: Rate, now: float) -> float:
    """Starts that are counted ahead may yet be given back, so a job looks again when they lapse."""
    (oldest, _), (latest, _) = log[0], log[-1]
    return min(oldest + rate.period, latest) if latest > now else oldest + rate.period


def _with_a_start(log: _Log, moment: float, rate: Rate) -> _Log:
    """Starts that are close together share one entry, which has the time of the latest."""
    if not log:
        return [(moment, 1)]
    latest, starts = log[-1]
    width = rate.period / _ENTRIES_PER_PERIOD
    if moment // width > latest // width:
        return [*log, (moment, 1)]
    return [*log[:-1], (max(moment, latest), starts + 1)]


def _save(tx: Transaction, rate: Rate, log: _Log) -> None:
    if log:
        latest, _ = log[-1]
        tx.put(rate.key, log, latest + rate.period - tx.now)
    else:
        tx.delete(rate.key)
