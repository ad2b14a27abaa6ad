"""Firing the schedules that an app has saved, and looking them up."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import msgspec

from ..app.announcements import announce_stored
from ..app.connections import Connection
from ..app.discovery import belongs_to
from ..app.runtime import Runtime, current_runtime
from ..app.schedule_drafts import is_schedule_name
from ..drivers.base import Driver, Transaction
from ..format.plans import Plan
from ..format.stored import NewJob
from ..jobs.base import Job
from ..jobs.current import attempt_of, current_client
from ..jobs.handle import Handle
from ..jobs.schedule import Timing
from ..jobs.spec import specs
from ..rules.flows import Flows
from ..rules.saved_schedules import (
    CHANGE_JOB,
    SAVED,
    Definition,
    ScheduleChange,
    ScheduleRecord,
    apply_changes,
    bring_back,
    take_slots,
    upcoming,
)
from ..rules.schedule_clock import outdated_readings, readings_far_ahead, was_clock_far_ahead
from ..support.chunks import chunks

_FIRED_AT_ONCE = 200


class ChangeSchedule(Job):
    """It runs only if a worker of 0.1.0 has forwarded a change from the outbox as a job."""

    change: str

    job_name = CHANGE_JOB

    def handle(self) -> None:
        driver = current_runtime().driver(attempt_of(self).connection_name)
        driver.transact(lambda tx: apply_changes(tx, [ScheduleChange.decode(self.change)]))


@dataclass(frozen=True)
class SavedSchedule:
    """A schedule that `queue.save_schedule` has stored, as it was when it was looked up."""

    name: str
    title: str  # its job and the models: "SendReport User:42"
    cron: str | None
    timezone: str
    every: float | None  # seconds
    next_run: datetime  # It is in the past while the schedule waits for a worker.
    last_run: datetime | None  # when a slot last queued its job
    connection: str
    timing: Timing = field(repr=False)
    _definition: Definition = field(repr=False, compare=False)

    @property
    def rule(self) -> str:
        return self.timing.rule

    def run_now(self) -> Handle:
        """Dispatch its job once more. The next slot stays as it is."""
        return current_client().run_schedule(self._definition, self.connection)


def fire_saved(runtime: Runtime, driver: Driver) -> float | None:
    """Queue the jobs of some schedules that are due. Returns 0 if more may be due at once."""
    if not (first := upcoming(driver, 1)):
        return None
    if was_clock_far_ahead(driver, now := driver.now()):
        _start_afresh(driver, now)
    if first[0].slot > now:
        return None
    outdated = outdated_readings(driver)
    due = [entry for entry in upcoming(driver, _FIRED_AT_ONCE) if entry.slot <= now]

    def work(tx: Transaction) -> tuple[list[Plan], list[NewJob]]:
        flows, runs = Flows(tx), take_slots(tx, due)
        flows.start_runs(runs)
        tx.delete(*outdated)
        return [run.plan for run in runs], flows.duplicates

    fired, duplicates = driver.transact(work)
    with runtime.app.app_context():
        announce_stored(runtime.app, fired, duplicates)
    return 0 if len(due) == _FIRED_AT_ONCE else None


def _start_afresh(driver: Driver, now: float) -> None:
    """The readings go last, so that another worker takes over if this one stops halfway."""
    readings = readings_far_ahead(driver, now)
    for entries in chunks(upcoming(driver, None), _FIRED_AT_ONCE):
        driver.transact(partial(bring_back, entries=entries))
    driver.transact(lambda tx: tx.delete(*readings))


def homes_of_schedules(runtime: Runtime) -> list[Connection]:
    """One connection for each store that may hold schedules. A fake has one store for all."""
    named = {
        spec.options.connection
        for spec in list(specs.values())
        if spec.options.connection and belongs_to(runtime.packages, spec.cls.__module__)
    }
    homes: dict[Driver, Connection] = {}
    for connection in map(runtime.connections.get, runtime.connections.in_use(named)):
        homes.setdefault(connection.driver, connection)
    return list(homes.values())


def find_saved(runtime: Runtime, name: str) -> SavedSchedule | None:
    for connection in homes_of_schedules(runtime) if is_schedule_name(name) else ():
        if found := _read(connection, connection.driver.read([SAVED + name]).items()):
            return found[0]
    return None


def saved_by_name(
    connection: Connection, prefix: str, limit: int, offset: int = 0
) -> list[SavedSchedule]:
    """Those whose names start with `prefix`, in the order of their names."""
    if not is_schedule_name(prefix.strip() or "any"):
        return []
    return _read(connection, connection.driver.scan(SAVED + prefix, limit, offset).items())


def saved_by_slot(connection: Connection, limit: int, offset: int = 0) -> list[SavedSchedule]:
    """The next to run come first."""
    keys = dict.fromkeys(SAVED + each.name for each in upcoming(connection.driver, limit, offset))
    records = connection.driver.read(list(keys)) if keys else {}
    return _read(connection, [(key, records[key]) for key in keys if key in records])


def _read(connection: Connection, records: Iterable[tuple[str, bytes]]) -> list[SavedSchedule]:
    found = []
    for key, raw in records:
        with suppress(ValueError):  # It is damaged, which the worker that comes to fire it reports.
            record = msgspec.json.decode(raw, type=ScheduleRecord)
            found.append(_describe(key.removeprefix(SAVED), record, connection))
    return found


def _describe(name: str, record: ScheduleRecord, connection: Connection) -> SavedSchedule:
    definition, zone = record.definition, record.definition.timing.zone
    return SavedSchedule(
        name=name,
        title=definition.title,
        cron=definition.cron,
        timezone=definition.zone,
        every=definition.every,
        next_run=datetime.fromtimestamp(record.next_slot, zone),
        last_run=datetime.fromtimestamp(record.fired_at, zone) if record.fired_at else None,
        connection=connection.name,
        timing=definition.timing,
        _definition=definition,
    )
