"""What an app hands to its `Queueing` object."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flask import Flask, request_started

from ..errors import ConfigurationError
from ..jobs.current import running_attempt
from ..jobs.schedule import Schedule
from ..jobs.spec import name_of
from ..support.annotations import resolvable_annotations
from ..support.naming import source_line
from ..support.origins import note_new_app
from .carriers import Carrier


@dataclass
class Registrations:
    """The services, middleware, carriers, listeners and schedules of one `Queueing` object."""

    factories: dict[Any, Callable[[], Any]] = field(default_factory=dict)
    middleware: list[Callable[..., Any]] = field(default_factory=list)
    carriers: dict[str, Carrier] = field(default_factory=dict)
    listeners: list[Any] = field(default_factory=list)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    recent: list[Any] = field(default_factory=list)  # added since the last `init_app`
    _has_app: bool = False
    _is_serving: bool = False  # The newest app has had a request.

    def note_app(self, app: Flask) -> None:
        """`init_app` has been called for this app."""
        note_new_app()
        self.recent.clear()
        self._has_app, self._is_serving = True, False
        request_started.connect(self._note_request, app)

    def _note_request(self, app: Flask, **_: object) -> None:
        self._is_serving = True

    def add_schedule(self, schedule: Schedule) -> None:
        """Add a schedule, in place of its twins from an app factory's last run."""
        self._refuse_after_start_up(schedule)
        for old in self.group_of(schedule):
            if schedule.origin.repeats(old.origin):
                del self.schedules[old.key]
        namesake = self.schedules.get(schedule.key)
        if namesake and namesake.description != schedule.description:
            raise ConfigurationError(
                f"Two schedules with the same rule are called {schedule.name!r}. Rename one."
            )
        self.schedules[schedule.key] = schedule

    def group_of(self, schedule: Schedule) -> list[Schedule]:
        """The schedules that differ from this one in their arguments at most."""
        return [each for each in self.schedules.values() if each.group == schedule.group]

    def _refuse_after_start_up(self, schedule: Schedule) -> None:
        is_in_job = self._has_app and running_attempt.get(None) is not None
        if (self._is_serving or is_in_job) and not schedule.origin.is_in_app_factory:
            raise ConfigurationError(
                f"The schedule of {schedule.name} would never fire, because workers know only "
                "those that are registered at start-up. Call queue.schedule() where the app is "
                "created. In a view or a job, use queue.save_schedule(name, job, cron=...) or, "
                "for a single run, dispatch(delay=...)."
            )

    def add(self, items: list[Any], new: Any) -> None:
        """Add a listener or a middleware, in place of its twin from an app factory's last run.

        Functions that one `def` makes in a loop are no twins: they have captured other values.
        """
        for position, old in enumerate(items):
            if _definition(old) != _definition(new):
                continue
            if old not in self.recent or _captured(old) == _captured(new):
                items[position] = new
                break
        else:
            items.append(new)
        self.recent.append(new)


def _definition(item: Any) -> object:
    if not inspect.isfunction(item):
        return name_of(item) if isinstance(item, type) else item
    plain = [value for value in _captured(item) if isinstance(value, str | int | float)]
    return source_line(item), str(list(resolvable_annotations(item))), plain


def _captured(item: Any) -> list[Any]:
    function = inspect.unwrap(item)
    values = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values
