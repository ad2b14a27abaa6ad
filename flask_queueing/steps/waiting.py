"""`step.sleep` and `step.wait_for`: steps that end the attempt, and go on in a later one."""

from datetime import datetime
from typing import Any, get_args

from ..admin.inventory import connections_in_use
from ..app.restoring import restore_value
from ..errors import StepError, checked
from ..format.log_entries import StepBegan, StepFinished
from ..format.outcomes import Suspended
from ..format.status import Pause
from ..jobs.events import EVENT_TYPES, Event, event_classes, has_wait_key
from ..rules.stored_events import events_since, latest_event_key
from ..support import units
from ..support.ids import digest, time_of
from ..support.keys import key_text
from ..support.text import printable
from ..support.units import seconds_from_now
from .passes import Pass

Moment = units.Duration | datetime


def sleep_step(steps: Pass, name: str, until: Moment, was: str | None) -> None:
    name = steps.reach(name, "sleep", was)
    if name in steps.history.finished:
        return
    began = steps.history.began.get(name)
    end = began.until if began else _end_of(steps, name, until)
    if not _is_over(steps, name, end):
        if began is None:
            steps.save(StepBegan(name, "sleep", end))
        steps.suspend(Suspended(Pause("sleep", name, end)))
    steps.save(StepFinished(name, "sleep"))
    steps.give_way_if_asked()


def wait_step(
    steps: Pass, name: str, kinds: Any, key: object, timeout: Moment | None, was: str | None
) -> Any:
    classes = awaited_classes(name, kinds)
    name = steps.reach(name, "wait_for", was)
    if finished := steps.history.finished.get(name):
        return steps.unpack(finished.result)
    event_key = _event_key(steps, name, key)
    began = steps.history.began.get(name)
    if began is None:
        end = None if timeout is None else _end_of(steps, name, timeout)
        began = StepBegan(name, "wait_for", end, _describe(steps, classes, key))

    # This is read first, so that an event which the search just misses shows up as a change.
    latest = steps.driver.get(latest_event_key(event_key), str)
    event_id, event = _earliest(steps, classes, event_key) if latest else ("", None)
    if event is None and not _is_over(steps, name, began.until):
        if name not in steps.history.began:
            steps.save(began)
        pause = Pause("event", name, began.until, latest_event_key(event_key))
        steps.suspend(Suspended(pause, latest_event=latest))
    result = steps.pack(name, event)
    steps.save(StepFinished(name, "wait_for", result, event_id=event_id, unsuccessful=not event_id))
    steps.give_way_if_asked()
    return event


def awaited_classes(name: str, kinds: Any) -> tuple[type[Event], ...]:
    classes = kinds if isinstance(kinds, tuple) else get_args(kinds) or (kinds,)
    for cls in classes or [None]:
        if not (isinstance(cls, type) and issubclass(cls, Event)):
            raise StepError(f"The step {name!r} must wait for an Event class, or a union of them.")
        if not has_wait_key(cls):
            raise StepError(
                f"The step {name!r} waits for {cls.__name__}, which is never stored. "
                "Give it a method wait_key() that returns the key to wait for."
            )
    return classes


def _earliest(
    steps: Pass, classes: tuple[type[Event], ...], event_key: str
) -> tuple[str, Event | None]:
    """The first event since the job's own dispatch that it has not had, and that event's id."""
    dispatched = time_of(steps.attempt.stored.id)
    for event_id, payload in events_since(steps.driver, event_key, dispatched).items():
        cls = event_classes.get(payload.job)
        if cls and issubclass(cls, classes) and event_id not in steps.history.events_had:
            return event_id, restore_value(steps.runtime, EVENT_TYPES, bytes(payload.args).decode())
    return "", None


def _event_key(steps: Pass, name: str, key: object) -> str:
    if key is None:
        raise StepError(f"The step {name!r} has no key. Pass what the event's wait_key() returns.")
    connection = steps.attempt.connection_name
    if connection not in connections_in_use(steps.runtime):
        raise StepError(
            f"The step {name!r} would wait on {connection}, where no event is stored. "
            f'Set connection = "{connection}" in the job\'s class.'
        )
    return checked(StepError, f"The key of the step {name!r}", digest, key)


def _describe(steps: Pass, classes: tuple[type[Event], ...], key: object) -> str:
    names = " or ".join(cls.__name__ for cls in classes)
    if steps.attempt.payload.encrypted:
        return names
    return f"{names} with the key {printable(key_text(key), 100)}"


def _end_of(steps: Pass, name: str, moment: Moment) -> float:
    """The end of a sleep or a wait, by the store's clock."""
    if isinstance(moment, datetime) and moment.utcoffset() is not None:
        return moment.timestamp()
    seconds = checked(StepError, f"The time of the step {name!r}", seconds_from_now, moment)
    return steps.driver.now() + seconds


def _is_over(steps: Pass, name: str, end: float | None) -> bool:
    return end is not None and (steps.is_cut_short(name) or steps.driver.now() >= end)
