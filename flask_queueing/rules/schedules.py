"""Firing a schedule. Every worker tries to fire each slot, and the store lets one of them."""

from ..drivers.base import Transaction
from ..jobs.schedule import Schedule

_KEEP = 400 * 86400  # A schedule that nobody fires is forgotten this long after its next slot.


def take_slot(tx: Transaction, schedule: Schedule) -> tuple[bool, float]:
    """Whether a slot is due, however many were missed, and the wait until the next one."""
    due = tx.get(schedule.key, float)
    if due is not None and due > tx.now:
        return False, due - tx.now
    following = schedule.after(tx.now)
    tx.put(schedule.key, following, following - tx.now + _KEEP)
    is_new = due is None  # A new schedule starts with its next slot.
    return not is_new, following - tx.now
