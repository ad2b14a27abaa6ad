"""Commands that show what the app has defined."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from ..app.runtime import Runtime, current_runtime
from ..app.subscriptions import Subscription
from ..dispatch.saved_schedules import (
    SavedSchedule,
    homes_of_schedules,
    saved_by_name,
    saved_by_slot,
)
from ..jobs.schedule import Schedule, Timing
from ..support.naming import class_name
from ..support.text import duration
from .base import commands, json_option
from .printing import Coloured, moment, print_json, print_table, say

_UPCOMING = 3
_MOST_SAVED = 50


@commands.command()
@json_option
def events(as_json: bool) -> None:
    """List each event with its listeners. They are in the order in which they run."""
    heard = current_runtime().subscriptions.map()
    if as_json:
        return print_json(
            [
                {
                    "name": event.__name__,
                    "class": class_name(event),
                    "listeners": list(map(_listener, subscriptions)),
                }
                for event, subscriptions in heard.items()
            ]
        )
    if not heard:
        return say("This app has no events. `flask queue make event NAME` writes one.")
    rows: list[tuple[object, ...]] = []
    for event, subscriptions in heard.items():
        rows += [(event.__name__, s.name, _runs(s), _source(s)) for s in subscriptions]
        if not subscriptions:
            rows.append((event.__name__, Coloured("no listeners", "yellow"), None, None))
    return print_table(("Event", "Listener", "Runs", "Source"), rows)


def _listener(subscription: Subscription) -> dict[str, Any]:
    fields = {name: getattr(subscription, name) for name in ("name", "queue", "file", "line")}
    return fields | {"runs": _runs(subscription)}


def _runs(subscription: Subscription) -> str:
    if subscription.queue is not None:
        return f"on queue {subscription.queue}"
    return "after the commit" if subscription.after_commit else "at once"


def _source(subscription: Subscription) -> str:
    path, here = Path(subscription.file), Path.cwd()
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{subscription.line}"


@commands.command()
@click.argument("name", default="")
@json_option
def schedule(name: str, as_json: bool) -> None:
    """List the schedules, the next to run first. With NAME, those whose names start with it."""
    runtime = current_runtime()
    registered = runtime.registered.schedules.values()
    saved = _saved(runtime, name)
    plans = [_registered_plan(runtime, each) for each in registered if each.name.startswith(name)]
    plans += _saved_plans(runtime, saved[:_MOST_SAVED])
    plans.sort(key=lambda plan: plan["next_run"])
    if as_json:
        print_json(plans)
    elif plans:
        rows = [(_title(p), p["rule"], moment(p["next_run"]), _due(p["due_in"])) for p in plans]
        print_table(("Job", "Rule", "Next run", "Due"), rows)
    elif name:
        say(f"No schedule's name starts with {name!r}.")
    else:
        say("This app has no schedules. queue.schedule(job, cron=...) adds one.")
    if len(saved) > _MOST_SAVED:
        say(
            f"Only {_MOST_SAVED} of the saved schedules are shown. "
            "`flask queue schedule NAME` finds others by the start of their names.",
            err=True,
        )


def _saved(runtime: Runtime, prefix: str) -> list[SavedSchedule]:
    """This reads one more than is shown, to tell whether there are more."""
    found: list[SavedSchedule] = []
    for home in homes_of_schedules(runtime):
        limit = _MOST_SAVED + 1
        found += saved_by_name(home, prefix, limit) if prefix else saved_by_slot(home, limit)
    return sorted(found, key=lambda each: each.name if prefix else each.next_run.timestamp())


def _saved_plans(runtime: Runtime, saved: list[SavedSchedule]) -> list[dict[str, Any]]:
    clocks = {name: runtime.driver(name).now() for name in {each.connection for each in saved}}
    return [
        {"name": each.name, "connection": each.connection, "job": each.title}
        | _runs_from(each.next_run.timestamp(), each.timing, clocks[each.connection])
        for each in saved
    ]


def _registered_plan(runtime: Runtime, schedule: Schedule) -> dict[str, Any]:
    connection = runtime.connections.name_for(schedule.job)
    driver = runtime.driver(connection)
    runs = _runs_from(schedule.next_run(driver), schedule, driver.now())
    return {"name": schedule.name, "connection": connection} | runs


def _runs_from(first: float, timing: Timing, now: float) -> dict[str, Any]:
    slots = [first]
    while len(slots) < _UPCOMING:  # Missed slots make one run, so the rest count from now.
        slots.append(timing.after(max(slots[-1], now)))
    runs = [datetime.fromtimestamp(slot, timing.zone) for slot in slots]
    return {
        "rule": timing.rule,
        "next_run": runs[0],
        "next_runs": runs,
        "due_in": round(first - now, 3),
    }


def _title(plan: dict[str, Any]) -> str:
    return f"{plan['name']} ({plan['job']})" if "job" in plan else str(plan["name"])


def _due(wait: float) -> object:
    if wait >= 0:
        return f"in {duration(wait)}"
    return Coloured(f"{duration(-wait)} ago; waits for a worker", "yellow")
