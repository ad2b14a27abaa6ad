"""Firing schedules. Every worker tries to fire each slot, and the store lets one of them.

The schedules of a group differ only in their arguments. Each worker has its own idea of those,
since they may be worked out at start-up. So the worker that takes a slot fires the whole group, and
says so in the group's record. Each schedule also has a record of its own, with its next slot. That
is the only one that workers of 0.1.0 read and write.
"""

from collections.abc import Sequence

from ..drivers.base import Transaction
from ..jobs.schedule import GroupRecord, Schedule

_KEEP = 400 * 86400  # A schedule that nobody fires is forgotten this long after its next slot.


def wait_for_slot(tx: Transaction, schedule: Schedule) -> float:
    """The seconds until `take_slot` has something to do for this schedule."""
    slot = tx.get(schedule.key, float)
    if slot is None or schedule.is_too_far_ahead(slot, tx.now):
        return 0
    return max(slot - tx.now, 0)


def take_slot(tx: Transaction, group: Sequence[Schedule]) -> list[Schedule]:
    """Move a group on to its next slot. Returns those that are due, however many they missed."""
    first, now = group[0], tx.now
    tx.load([first.group, *(schedule.key for schedule in group)])
    shared, following = tx.get(first.group, GroupRecord), first.after(now)
    if shared and first.is_too_far_ahead(shared.next_slot, now):
        shared = None
    due = []
    for schedule in group:
        slot = schedule.pending_slot(tx.get(schedule.key, float), shared, now)
        if slot <= now:
            due.append(schedule)
            slot = following
        tx.put(schedule.key, slot, slot - now + _KEEP)
    record = shared or GroupRecord(following)
    if due:
        record = GroupRecord(following, fired_at=now)
    tx.put(first.group, record, following - now + _KEEP)
    return due
