"""A schedule: a job, and the rule for the moments at which it is dispatched."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from ..drivers.base import Driver
from ..errors import ConfigurationError
from ..format.codec import Packer
from ..support import units
from ..support.ids import digest
from ..support.text import duration
from .base import Dispatchable, Job
from .flows import Flow, label_of
from .spec import spec_of

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """Each moment at which its job is due is a slot. `key` names its record in the store."""

    job: Dispatchable
    name: str
    cron: str | None
    zone: tzinfo
    every: float | None
    key: str

    @classmethod
    def define(
        cls,
        job: Dispatchable,
        cron: str | None,
        timezone: str | tzinfo,
        every: units.Duration | None,
        name: str | None,
    ) -> "Schedule":
        if not isinstance(job, Dispatchable):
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
        if self.every:
            return f"every {duration(self.every, exact=True)}"
        return f"{self.cron} ({self.zone})"

    def after(self, moment: float) -> float:
        """The first slot after `moment`."""
        if self.every:
            return (moment // self.every + 1) * self.every
        slots = CronSim(self.cron or "", datetime.fromtimestamp(moment, self.zone))
        # In the hour that a clock change repeats, the next slot by the wall clock may have passed.
        return next(slot for slot in map(datetime.timestamp, slots) if slot > moment)

    def next_run(self, driver: Driver) -> float:
        return driver.get(self.key, float) or self.after(driver.now())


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


def _describe(item: Dispatchable) -> str:
    """Text that is the same in every process, and differs between different jobs."""
    if isinstance(item, Flow):
        return f"{label_of(item)}({', '.join(map(_describe, item.parts))})"
    if not isinstance(item, Job):
        raise ValueError(f"{item!r} cannot be queued. Pass a job such as Report()")
    spec = spec_of(type(item))
    packed = Packer(spec.arguments.types, None).encode(spec.label, spec.arguments.read(item))
    return f"{spec.name} {packed!r}"
