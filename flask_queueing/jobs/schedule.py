"""A schedule: a job, and the rule for the moments at which it is dispatched."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from ..drivers.base import Driver
from ..errors import ConfigurationError, QueueError
from ..format.packing import Packer
from ..support import units
from ..support.ids import digest
from ..support.origins import Origin
from ..support.text import duration
from .base import Dispatchable, Job
from .flows import Flow, label_of, title_for_people
from .names import refuse_displaced
from .spec import spec_of

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}

# If the clock goes back by more than this, it was wrong before, and schedules start afresh. After a
# smaller step they wait for it to catch up, so that no slot is repeated.
CLOCK_CORRECTION = 3 * 3600

is_for_many_runs = ContextVar("flask_queueing.is_for_many_runs", default=False)


@contextmanager
def for_many_runs() -> Iterator[None]:
    """Around reading a schedule's job, so that it can leave out what each run must make anew."""
    previous = is_for_many_runs.set(True)
    try:
        yield
    finally:
        is_for_many_runs.reset(previous)


class GroupRecord(Struct):
    """What the store knows of the schedules that share their job's class and their rule."""

    next_slot: float
    fired_at: float = 0


@dataclass(frozen=True)
class Timing:
    """A cron expression or an interval. Each moment at which it comes due is a slot."""

    cron: str | None
    zone: tzinfo
    every: float | None

    @staticmethod
    def parse(cron: str | None, timezone: str | tzinfo, every: units.Duration | None) -> "Timing":
        """`explaining_mistakes` turns what this raises into an error for users."""
        if (cron is None) == (every is None):
            raise ValueError("give either cron= or every=")
        cron = None if cron is None else _five_fields(cron)
        interval = None if every is None else units.positive_seconds(every)
        timing = Timing(cron, _zone(timezone), interval)
        timing.after(datetime.now(UTC).timestamp())
        return timing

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

    def is_too_far_ahead(self, slot: float, now: float) -> bool:
        """Whether a stored slot was worked out while the store's clock was far ahead."""
        return slot > self.after(now + CLOCK_CORRECTION)


@contextmanager
def explaining_mistakes(kind: type[QueueError], label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, CronSimError, StopIteration) as error:
        reason = str(error).rstrip(".") or "it never comes due"
        if not isinstance(error, ValueError):
            reason += '. A cron expression looks like "30 2 * * *"'
        raise kind(f"The schedule of {label} is wrong: {reason}.") from None


@dataclass(frozen=True)
class Schedule(Timing):
    """A schedule that the app registers at start-up."""

    job: Dispatchable
    name: str
    key: str  # of its own record in the store
    group: str  # the key of its `GroupRecord`
    description: str  # its job, with the arguments
    origin: Origin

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
        label = name or title_for_people(job)
        with explaining_mistakes(ConfigurationError, label), for_many_runs():
            timing = Timing.parse(cron, timezone, every)
            description = _describe(job, with_arguments=True)
            rule = timing.cron, str(timing.zone), timing.every
            key = "schedule:" + digest(name or description, *rule)
            group = "schedules:" + digest(name or _describe(job, with_arguments=False), *rule)
        return cls(
            timing.cron,
            timing.zone,
            timing.every,
            job=job,
            name=label,
            key=key,
            group=group,
            description=description,
            origin=Origin.here(),
        )

    def pending_slot(self, own: float | None, shared: GroupRecord | None, now: float) -> float:
        """The slot to fire next, going by its own record and its group's. It may have passed."""
        slot = own
        if shared and (own is None or own <= shared.fired_at):
            slot = shared.next_slot  # Its last slot was fired with another worker's arguments.
        if slot is None or self.is_too_far_ahead(slot, now):
            return self.after(now)
        return slot

    def next_run(self, driver: Driver) -> float:
        own, shared = driver.get(self.key, float), driver.get(self.group, GroupRecord)
        return self.pending_slot(own, shared, driver.now())


def _five_fields(cron: object) -> str:
    text = " ".join(str(cron).split())
    text = _NICKNAMES.get(text.lower(), text)
    if len(text.split()) == 6:  # CronSim would take the first for seconds, and others the last.
        raise ValueError(
            f'{text!r} has six fields, and a cron expression has five, as in "30 2 * * *". '
            "For seconds, use every="
        )
    return text


def _zone(name: str | tzinfo) -> tzinfo:
    if isinstance(name, tzinfo):
        return name
    wanted = str(name).strip().replace(" ", "_").lower()
    if wanted == "utc":
        return UTC
    if wanted not in _zone_names():
        raise ValueError(f'{name!r} is not a time zone such as "Europe/Berlin"')
    return ZoneInfo(_zone_names()[wanted])


@cache
def _zone_names() -> dict[str, str]:
    """Listing the zones opens hundreds of files."""
    return {name.lower(): name for name in available_timezones()}


def _describe(item: Dispatchable, *, with_arguments: bool) -> str:
    """Text that differs between different jobs. Stored keys are made from it."""
    if isinstance(item, Flow):
        parts = [_describe(part, with_arguments=with_arguments) for part in item.parts]
        if not with_arguments:
            parts = sorted(set(parts))  # A flow's members may be worked out at start-up too.
        return f"{label_of(item)}({', '.join(parts)})"
    if not isinstance(item, Job):
        raise ValueError(f"{item!r} cannot be queued. Pass a job such as Report()")
    refuse_displaced(type(item))
    spec = spec_of(type(item))
    if not with_arguments:
        return spec.name
    packed = Packer(spec.arguments.types, None).encode(spec.label, spec.arguments.read(item))
    return f"{spec.name} {packed!r}"
