"""From a call of `save_schedule` or `remove_schedule` to the change that a store applies."""

from datetime import datetime, tzinfo

from ..errors import DispatchError
from ..format.payload import FORMAT, Extras, Payload, encode_payload
from ..format.plans import Plan
from ..format.stored import NewJob
from ..jobs.base import Job
from ..jobs.flows import Flow, title_for_people
from ..jobs.options import Defaults
from ..jobs.overrides import options_of
from ..jobs.schedule import explaining_mistakes, for_many_runs
from ..rules.saved_schedules import (
    CHANGE_JOB,
    Definition,
    ScheduleChange,
    copy_for_a_run,
    parse_timing,
)
from ..support import units
from ..support.ids import new_id
from ..support.text import JOINERS
from .drafts import draft
from .runtime import Runtime

_LONGEST_NAME = 128  # It is part of some records' keys, which have 191 characters at most.


class RemovalDraft:
    """The removal of a schedule."""

    def __init__(self, name: str) -> None:
        if not is_schedule_name(name):
            raise DispatchError(
                f"A schedule's name comes first, as one line of up to {_LONGEST_NAME} characters "
                'with no space at either end, such as f"report:{user.id}".'
            )
        self.id, self._name = new_id(), name

    @property
    def ready(self) -> bool:
        return True

    def check_deleted(self) -> bool:
        return True  # Building it again dates it by its commit, so the later commit wins.

    def build(self) -> NewJob:
        change = ScheduleChange(self._name, new_id(), self._definition())
        payload = Payload(FORMAT, CHANGE_JOB, change.as_arguments(), extras=Extras())
        return NewJob(self.id, "default", payload.name, encode_payload(payload), Defaults().timeout)

    def _definition(self) -> Definition | None:
        return None


class ScheduleDraft(RemovalDraft):
    """A schedule that takes the place of any other with its name."""

    def __init__(
        self,
        runtime: Runtime,
        name: str,
        job: object,
        cron: str | None,
        timezone: str | tzinfo,
        every: units.Duration | None,
    ) -> None:
        super().__init__(name)
        with for_many_runs():
            self._label, self._job = title_for_people(job), draft(runtime, job)
        with explaining_mistakes(DispatchError, self._label):
            # A zone is stored by its name, so that has to be one which a worker can look up.
            cron, interval = cron and str(cron), every and units.positive_seconds(every)
            self._timing = parse_timing(cron, str(timezone), interval)
            _refuse_fixed_moments(job)

    @property
    def ready(self) -> bool:
        return self._job.ready

    def check_deleted(self) -> bool:
        self._job.check_deleted()
        return super().check_deleted()

    def _definition(self) -> Definition:
        plan, timing = self._job.build(), self._timing
        title = plan.title if isinstance(plan, NewJob) else self._label
        return Definition(title, plan, str(timing.zone), timing.cron, timing.every)


class RunDraft:
    """One run of a saved schedule, outside its slots."""

    ready = True

    def __init__(self, definition: Definition) -> None:
        self._plan = copy_for_a_run(definition.plan)
        self.id = self._plan.id

    def check_deleted(self) -> bool:
        return False

    def build(self) -> Plan:
        return self._plan


def is_schedule_name(name: object) -> bool:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name == name.strip()):
        return False
    return name.isprintable() or all(each.isprintable() or each in JOINERS for each in name)


def _refuse_fixed_moments(item: object) -> None:
    for part in item.parts if isinstance(item, Flow) else ():
        _refuse_fixed_moments(part)
    if isinstance(item, Job):
        options = options_of(item)
        for name in "delay", "expires", "retry_until":
            if isinstance(getattr(options, name), datetime):
                raise ValueError(f"its {name} is one moment, and it has many runs. Give a duration")
