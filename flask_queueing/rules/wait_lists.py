"""How jobs wait for a lock or a limit without holding a worker.

A waiting job is delayed, and labelled with the name of its wait list. Each queue has its own list
at a key, so that a paused queue holds up no other. Whoever makes room wakes the next job.

For a limit that lifts with time, nobody makes room. So one job on the list has the alarm: it is
delayed until that time, and wakes the others as it passes.

While jobs wait for such a limit, a mark holds the time of the next turn, and newcomers join the
list behind them.

Every waiting job also comes back by itself after a while, in case the job that should have woken
it was deleted from outside.
"""

from ..drivers.base import Driver, Move, Transaction
from ..format.outcomes import Blocked
from ..format.status import JobStatus
from ..format.stored import StoredJob
from ..support.ids import time_of

_MARK_OUTLASTS_ALARM = 60


def wait_list_at(key: str, queue: str) -> str:
    return f"{key}|{queue}"


def key_of_wait_list(wait_list: str) -> str:
    return wait_list.partition("|")[0]


def records_to_wait_on(outcome: Blocked) -> list[str]:
    """Those that are read when a job is put on its wait list."""
    if outcome.delay is None and not outcome.behind_others:
        return [key_of_wait_list(outcome.wait_list)]
    return records_of_turn(outcome.wait_list)


def records_of_turn(wait_list: str) -> list[str]:
    """Those that change when a job that has waited takes its turn, or gives it up."""
    return [_alarm(wait_list), mark_of(wait_list)]


def wait_to_be_woken(tx: Transaction, job: StoredJob, status: JobStatus, wait_list: str) -> Move:
    return Move(job, "delayed", status, _time_to_look_again(tx, job), label=wait_list)


def wait_for_time(
    tx: Transaction, job: StoredJob, status: JobStatus, wait_list: str, delay: float
) -> Move:
    if tx.get(_alarm(wait_list), str) in (None, job.id):
        tx.put(_alarm(wait_list), job.id, delay)
        tx.put(mark_of(wait_list), tx.now + delay, delay + _MARK_OUTLASTS_ALARM)
    else:
        delay += _time_to_look_again(tx, job)
    return Move(job, "delayed", status, delay, label=wait_list)


def is_occupied(tx: Transaction, wait_list: str) -> bool:
    return tx.get(mark_of(wait_list), float) is not None


def wait_behind_others(tx: Transaction, job: StoredJob, status: JobStatus, wait_list: str) -> Move:
    """The others may have left since the job was refused, and then nobody would wake it."""
    if (next_turn := tx.get(mark_of(wait_list), float)) is None:
        return Move(job, "queued", status, front=True)
    delay = max(next_turn - tx.now, 0) + _time_to_look_again(tx, job)
    return Move(job, "delayed", status, delay, label=wait_list)


def give_up_turn(tx: Transaction, wait_list: str) -> None:
    """A job that waited will not take its turn, so the next one gets the turn and the alarm."""
    tx.delete(*records_of_turn(wait_list))
    tx.wake(wait_list, 1)


def pass_turn_on(tx: Transaction, wait_list: str, *, others_wait: bool = False) -> None:
    """A job that waited has got through a limit. It wakes two, so a long list empties quickly."""
    tx.delete(_alarm(wait_list))
    tx.put(mark_of(wait_list), tx.now if others_wait else None, _MARK_OUTLASTS_ALARM)
    tx.wake(wait_list, 2)


def has_jobs(driver: Driver, wait_list: str) -> bool:
    ids, _ = driver.browse("delayed", 0, 1, label=wait_list)
    return bool(ids)


def _time_to_look_again(tx: Transaction, job: StoredJob) -> float:
    """This grows with the job's age, or all the jobs of a long list would keep coming back."""
    age = tx.now - time_of(job.id)
    return min(max(4 * age, 600), 86400)


def _alarm(wait_list: str) -> str:
    return f"alarm:{wait_list}"


def mark_of(wait_list: str) -> str:
    return f"occupied:{wait_list}"
