"""What an app hands to its `Queueing` object."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flask import Flask

from ..jobs.schedule import Schedule
from ..support.naming import class_name, source_line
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

    def note_app(self, app: Flask) -> None:
        """`init_app` has been called for this app."""
        self.recent.clear()

    def add_schedule(self, schedule: Schedule) -> None:
        self.schedules[schedule.key] = schedule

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
        return class_name(item) if isinstance(item, type) else item
    plain = [value for value in _captured(item) if isinstance(value, str | int | float)]
    return source_line(item), str(item.__annotations__), plain


def _captured(item: Any) -> list[Any]:
    function = inspect.unwrap(item)
    values = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values
