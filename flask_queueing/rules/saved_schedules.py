"""Schedules that an app saves while it runs.

Each is a record under its name. A second, empty record has its next slot in the key, so the first
of those keys tells a worker whether anything is due, however many schedules there are. None of this
is a job, so nothing that is done to jobs can end a schedule, and workers of 0.1.0 never see it.
"""

import logging
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..drivers.base import Driver, Transaction
from ..errors import MissingModel
from ..format.payload import FailedJob, Payload, encode, encode_payload
from ..format.plans import ChainPlan, Plan
from ..format.stored import NewJob
from ..jobs.schedule import Timing
from ..support.ids import new_id, time_of
from .schedule_clock import note_clock

log = logging.getLogger("flask_queueing")

SAVED = "saved-schedule:"
RUN_OF = "run-of:"  # A run's `parent` starts with this. No record has such a key.
CHANGE_JOB = "flask_queueing:ChangeSchedule"
_DUE = "due-schedule:"
_REMOVED = "removed-schedule:"
_REMOVAL_KEPT = 30 * 86400  # An earlier change may wait in the outbox for as long.
_CLOCK_SLACK = 60  # A change from further in the future was made by a wrong clock.
_PAUSE_IF_UNREADABLE = 3600


class Definition(Struct, omit_defaults=True):
    """What to run, and when. Each run is a copy of `plan`."""

    title: str
    plan: Plan
    zone: str
    cron: str | None = None
    every: float | None = None

    @property
    def timing(self) -> Timing:
        return parse_timing(self.cron, self.zone, self.every)


class ScheduleChange(Struct):
    """It travels to its store as a job would. Without a definition, it removes the schedule."""

    name: str
    version: str  # an id, and so the time of the change
    definition: Definition | None

    @staticmethod
    def decode(text: str) -> "ScheduleChange":
        return msgspec.json.decode(text, type=ScheduleChange)

    @staticmethod
    def carried_by(payload: Payload) -> "ScheduleChange":
        return ScheduleChange.decode(msgspec.json.decode(payload.args)["change"])

    def as_arguments(self) -> msgspec.Raw:
        return msgspec.Raw(encode({"change": encode(self).decode()}))


class ScheduleRecord(Struct, omit_defaults=True):
    """Kept at `saved-schedule:<name>`."""

    version: str
    definition: Definition
    next_slot: float
    fired_at: float | None = None


class DueEntry(NamedTuple):
    """One key of the list of schedules by their next slots."""

    slot: float
    name: str

    @property
    def key(self) -> str:
        return f"{_DUE}{round(self.slot * 1000):015d}:{self.name}"


class Run(NamedTuple):
    """What a slot starts."""

    plan: Plan
    parent: str


parse_timing = lru_cache(maxsize=4096)(Timing.parse)


@lru_cache(maxsize=4096)
def _slot_after(timing: Timing, moment: float) -> float:
    return timing.after(moment)


def _next_slot(timing: Timing, moment: float) -> float:
    """A cron slot is a whole second, so the schedules that share a rule can share the answer."""
    return timing.after(moment) if timing.every else _slot_after(timing, math.floor(moment))


def apply_changes(tx: Transaction, changes: list[ScheduleChange]) -> None:
    """Changes may arrive out of order, because some wait in the outbox. The latest one wins."""
    tx.load(prefix + change.name for change in changes for prefix in (SAVED, _REMOVED))
    if any(change.definition for change in changes):
        note_clock(tx)
    for change in changes:
        name, old = change.name, _readable_record(tx, change.name)
        latest = old.version if old else tx.get(_REMOVED + name, str)
        if latest and latest >= change.version and time_of(latest) < tx.now + _CLOCK_SLACK:
            continue
        if old:
            tx.delete(DueEntry(old.next_slot, name).key)
        if change.definition is None:
            _remove(tx, name, change.version)
            continue
        timing = change.definition.timing
        # A new schedule catches up on a slot that passed while it waited in the outbox.
        slot = _next_slot(timing, tx.now if latest else min(tx.now, time_of(change.version)))
        if old and _has_same_rule(old.definition, change.definition):
            slot = slot if timing.is_too_far_ahead(old.next_slot, tx.now) else old.next_slot
        fired_at = old.fired_at if old else None
        _put(tx, name, ScheduleRecord(change.version, change.definition, slot, fired_at))
        if latest and not old:
            tx.delete(_REMOVED + name)


def upcoming(driver: Driver, limit: int | None, offset: int = 0) -> list[DueEntry]:
    """The schedules that are next to run."""
    keys = (key.removeprefix(_DUE).partition(":") for key in driver.scan(_DUE, limit, offset))
    return [DueEntry(int(milliseconds) / 1000, name) for milliseconds, _, name in keys]


def take_slots(tx: Transaction, entries: list[DueEntry]) -> list[Run]:
    """Move the schedules that are due to their next slots. Each gets one run for all it missed."""
    tx.load(SAVED + entry.name for entry in entries)
    note_clock(tx)
    runs = []
    for entry in entries:
        name = entry.name
        tx.delete(entry.key)
        try:
            if (record := tx.get(SAVED + name, ScheduleRecord)) is None:
                continue
            if record.next_slot > tx.now:  # Another worker was quicker, or it has been changed.
                tx.put(DueEntry(record.next_slot, name).key, True)
                continue
            slot = _next_slot(record.definition.timing, tx.now)
        except Exception as error:  # One schedule must not hold up those behind it.
            log.error("The schedule %r cannot be read (%s). Save it again.", name, error)
            tx.put(DueEntry(tx.now + _PAUSE_IF_UNREADABLE, name).key, True)
            continue
        _put(tx, name, replace(record, next_slot=slot, fired_at=tx.now))
        plan = copy_for_a_run(record.definition.plan)
        runs.append(Run(plan, f"{RUN_OF}{record.version}:{new_id()}:{name}"))
    return runs


def bring_back(tx: Transaction, entries: list[DueEntry]) -> None:
    """Give a new slot to each schedule that got its own while the store's clock was far ahead."""
    tx.load(SAVED + entry.name for entry in entries)
    note_clock(tx)
    for entry in entries:
        try:
            if (record := tx.get(SAVED + entry.name, ScheduleRecord)) is None:
                continue
            timing = record.definition.timing
        except Exception:  # It comes due, so that `take_slots` reports it.
            tx.delete(entry.key)
            tx.put(DueEntry(tx.now, entry.name).key, True)
            continue
        if timing.is_too_far_ahead(record.next_slot, tx.now):
            tx.delete(DueEntry(record.next_slot, entry.name).key)
            slot = _next_slot(timing, tx.now)
            fired_at = record.fired_at if (record.fired_at or 0) <= tx.now else None
            _put(tx, entry.name, replace(record, next_slot=slot, fired_at=fired_at))


def note_failed_run(tx: Transaction, parent: str, cause: FailedJob) -> None:
    """Remove a schedule whose model is gone, since each further run would fail in the same way."""
    version, started, name = parent.removeprefix(RUN_OF).split(":", 2)
    was_added_later = cause.id > started  # The run has added it to a batch, with other models.
    if was_added_later or cause.error.partition(":")[0] != MissingModel.__name__:
        return
    if (record := _readable_record(tx, name)) and record.version == version:
        tx.delete(DueEntry(record.next_slot, name).key)
        _remove(tx, name, version)
        log.warning("Removed the schedule %r, because one of its models no longer exists.", name)


def copy_for_a_run(plan: Plan) -> Plan:
    """The same plan with new ids, and with deadlines that count from now."""
    if isinstance(plan, NewJob):
        return _copy_job(plan)
    parts: dict[str, object] = {"catch": plan.catch and copy_for_a_run(plan.catch)}
    if isinstance(plan, ChainPlan):
        parts["steps"] = _copies(plan.steps)
    else:
        parts["members"] = _copies(plan.members)
        parts["then"] = plan.then and copy_for_a_run(plan.then)
        parts["finally_"] = plan.finally_ and copy_for_a_run(plan.finally_)
    return replace(plan, id=new_id(), **parts)


def _copies(plans: Iterable[Plan]) -> list[Plan]:
    return [copy_for_a_run(plan) for plan in plans]


def _copy_job(job: NewJob) -> NewJob:
    copy, payload = replace(job, id=new_id()), job.read_payload()
    later = time_of(copy.id) - time_of(job.id)
    if payload.retry_until is not None:
        payload.retry_until += later
        copy.payload = encode_payload(payload)
    if payload.extras and payload.extras.expires is not None:
        payload.extras.expires += later
        copy.payload = encode_payload(payload)
    return copy


def _has_same_rule(one: Definition, other: Definition) -> bool:
    return (one.cron, one.zone, one.every) == (other.cron, other.zone, other.every)


def _readable_record(tx: Transaction, name: str) -> ScheduleRecord | None:
    try:
        return tx.get(SAVED + name, ScheduleRecord)
    except msgspec.DecodeError:
        return None


def _put(tx: Transaction, name: str, record: ScheduleRecord) -> None:
    tx.put(SAVED + name, record)
    tx.put(DueEntry(record.next_slot, name).key, True)


def _remove(tx: Transaction, name: str, version: str) -> None:
    tx.delete(SAVED + name)
    tx.put(_REMOVED + name, version, _REMOVAL_KEPT)
