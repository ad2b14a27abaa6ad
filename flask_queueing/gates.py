"""How jobs wait for a lock or a limit without spinning.

A waiting job is delayed and labelled with its line. Each queue has its own line at a key, so that a
paused queue holds up no other. Whoever makes room wakes the next in line. For a limit that lifts
with time, the first job in line is delayed until then and wakes the others as it passes. Every
waiting job also comes back by itself after a while, in case its waker was deleted from outside.
"""

from functools import partial

from msgspec import Struct

from .drivers.base import Driver, Move, Transaction
from .message import Notes, Stored

OVERLAP = "overlap:"


class Slots(Struct):
    size: int
    holders: dict[str, str] = {}  # job id to claim token
    lines: list[str] = []  # in which jobs may be waiting


def line_at(key: str, queue: str) -> str:
    return f"{key}|{queue}"


def hold(tx: Transaction, job: Stored, notes: Notes, line: str, delay: float | None) -> Move:
    """Where a job that has to wait goes. The room may have been made since it looked."""
    if not line:
        return Move(job, "delayed", notes, delay or 0)
    if delay is None:
        slots = tx.get(key := line.partition("|")[0], Slots)
        if slots is None or len(slots.holders) < slots.size:
            return Move(job, "queued", notes, front=True)
        if line not in slots.lines:
            slots.lines.append(line)
            tx.put(key, slots)
        return Move(job, "delayed", notes, _look_again(tx, job), label=line)
    if tx.get(_alarm(line), str) in (None, job.id):
        tx.put(_alarm(line), job.id, delay)
    else:
        delay += _look_again(tx, job)
    return Move(job, "delayed", notes, delay, label=line)


def leave(tx: Transaction, line: str) -> None:
    """A job that waited will not take its turn, so the next has it, and its alarm too."""
    tx.delete(_alarm(line))
    tx.wake(line, 1)


def pass_on(tx: Transaction, line: str) -> None:
    """A job that waited has got through a limit. Waking two makes the line move ever faster."""
    tx.delete(_alarm(line))
    tx.wake(line, 2)


def acquire(tx: Transaction, key: str, size: int, job_id: str, token: str, line: str) -> bool:
    """`line` is the one that the job has waited in, if any. More may be waiting behind it."""
    slots = tx.get(key, Slots) or Slots(size)
    slots.size = size
    if job_id not in slots.holders and len(slots.holders) >= size:
        return False
    slots.holders[job_id] = token
    if line and line not in slots.lines:
        slots.lines.append(line)
    tx.put(key, slots)
    return True


def release(tx: Transaction, key: str, job_id: str, token: str) -> None:
    slots = tx.get(key, Slots)
    if slots and slots.holders.get(job_id) == token:
        del slots.holders[job_id]
        tx.put(key, slots if slots.holders else None)
        for line in slots.lines:
            tx.wake(line, 1)


def free_abandoned(driver: Driver) -> None:
    """Release the locks of attempts that were killed before they could do it themselves."""
    held = [
        (OVERLAP + key, job_id, token)
        for key, slots in driver.records(OVERLAP, Slots).items()
        for job_id, token in slots.holders.items()
    ]
    jobs = driver.jobs({job_id for _, job_id, _ in held}) if held else {}
    for key, job_id, token in held:
        if job_id not in jobs or jobs[job_id].token != token:
            driver.transact(partial(release, key=key, job_id=job_id, token=token))


def _look_again(tx: Transaction, job: Stored) -> float:
    """Ever more rarely, or all the jobs of a long line would keep coming back."""
    age = tx.now - int(job.id[:13], 16) / 1e6  # An id starts with the time of the dispatch.
    return min(max(4 * age, 600), 86400)


def _alarm(line: str) -> str:
    return f"alarm:{line}"
