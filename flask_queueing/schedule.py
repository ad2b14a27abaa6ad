"""Schedules. Every worker tries to fire each slot, and the store lets one of them."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import partial
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from . import units
from .codec import Packer
from .drivers.base import Driver, Transaction
from .enqueue import report, start
from .errors import ConfigurationError
from .flows import Runnable, draft, label_of
from .jobs import Job
from .message import Message, digest
from .plans import Step
from .runtime import Runtime

_KEEP = 400 * 86400  # Past its next slot by this much, a schedule that nobody fires is forgotten.
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    job: Runnable
    name: str
    cron: str | None
    zone: tzinfo
    every: float | None
    key: str

    @classmethod
    def define(
        cls,
        job: Runnable,
        cron: str | None,
        timezone: str | tzinfo,
        every: units.Duration | None,
        name: str | None,
    ) -> "Schedule":
        if not isinstance(job, Runnable):
            raise ConfigurationError(f"schedule() takes a job such as Report(), not {job!r}.")
        label = name or label_of(job)
        try:
            if (cron is None) == (every is None):
                raise ValueError("give either cron= or every=")
            if cron is not None:
                cron = " ".join(str(cron).split())
                cron = _NICKNAMES.get(cron.lower(), cron)
            interval = None if every is None else units.positive_seconds(every)
            zone, described = _zone(timezone), _describe(job)
            key = "schedule:" + digest(name or described, cron, zone, interval)
            schedule = cls(job, label, cron, zone, interval, key)
            schedule.after(datetime.now(UTC).timestamp())
        except (ValueError, CronSimError, StopIteration) as error:
            reason = str(error).rstrip(".") or "it never comes due"
            if not isinstance(error, ValueError):
                reason += '. A cron expression looks like "30 2 * * *"'
            raise ConfigurationError(f"The schedule of {label} is wrong: {reason}.") from None
        return schedule

    @property
    def rule(self) -> str:
        return f"every {units.spell(self.every)}" if self.every else f"{self.cron} ({self.zone})"

    def after(self, moment: float) -> float:
        """The first slot after `moment`."""
        if self.every:
            return (moment // self.every + 1) * self.every
        slots = CronSim(self.cron or "", datetime.fromtimestamp(moment, self.zone))
        # In the hour that a clock change repeats, the next slot by the wall clock may have passed.
        return next(slot for slot in map(datetime.timestamp, slots) if slot > moment)

    def next_run(self, driver: Driver) -> float:
        return driver.get(self.key, float) or self.after(driver.now())

    def fire(self, runtime: Runtime, driver: Driver) -> float:
        """Queue the job if a slot is due, once however many were missed. Returns the wait."""
        with runtime.app.app_context():
            step = draft(runtime, self.job).build()
            fired, duplicates, wait = driver.transact(partial(self._advance, step))
            report(runtime.app, fired, duplicates)
        return wait

    def _advance(self, step: Step, tx: Transaction) -> tuple[list[Step], list[Message], float]:
        due = tx.get(self.key, float)
        if due is not None and due > tx.now:
            return [], [], due - tx.now
        following = self.after(tx.now)
        tx.put(self.key, following, following - tx.now + _KEEP)
        fired = [] if due is None else [step]
        return fired, start(tx, fired), following - tx.now


def _zone(name: str | tzinfo) -> tzinfo:
    if isinstance(name, tzinfo):
        return name
    wanted = str(name).strip().replace(" ", "_").lower()
    if wanted == "utc":
        return UTC
    for known in available_timezones():
        if known.lower() == wanted:
            return ZoneInfo(known)
    raise ValueError(f'{name!r} is not a time zone such as "Europe/Berlin"')


def _describe(item: Runnable) -> str:
    """Text that is the same in every process, and differs between different jobs."""
    if not isinstance(item, Runnable):
        raise ValueError(f"{item!r} cannot be queued. Pass a job such as Report()")
    if not isinstance(item, Job):
        parts = [*item._members, *filter(None, item._callbacks.values())]
        return f"{label_of(item)}({', '.join(map(_describe, parts))})"
    packer = Packer(item._spec.types, None)
    return f"{item._spec.name} {packer.encode(item._spec.label, item._arguments())!r}"
