"""Commands that show what the app has defined."""

from datetime import datetime
from pathlib import Path
from typing import Any

from ..app.runtime import Runtime, current_runtime
from ..app.subscriptions import Subscription
from ..jobs.schedule import Schedule
from ..support.naming import class_name
from ..support.text import duration
from .base import commands, json_option
from .printing import Coloured, moment, print_json, print_table, say

_UPCOMING = 3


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
@json_option
def schedule(as_json: bool) -> None:
    """List the schedules, the next to run first."""
    runtime = current_runtime()
    plans = [_plan(runtime, each) for each in runtime.registered.schedules.values()]
    plans.sort(key=lambda plan: plan["due_in"])
    if as_json:
        return print_json(plans)
    if not plans:
        return say("This app has no schedules. queue.schedule(job, cron=...) adds one.")
    rows = [(p["name"], p["rule"], moment(p["next_run"]), _due(p["due_in"])) for p in plans]
    return print_table(("Job", "Rule", "Next run", "Due"), rows)


def _plan(runtime: Runtime, schedule: Schedule) -> dict[str, Any]:
    connection = runtime.connections.name_for(schedule.job)
    driver = runtime.driver(connection)
    slots, now = [schedule.next_run(driver)], driver.now()
    while len(slots) < _UPCOMING:  # Missed slots make one run, so the rest count from now.
        slots.append(schedule.after(max(slots[-1], now)))
    runs = [datetime.fromtimestamp(slot, schedule.zone) for slot in slots]
    return {
        "name": schedule.name,
        "rule": schedule.rule,
        "connection": connection,
        "next_run": runs[0],
        "next_runs": runs,
        "due_in": round(slots[0] - now, 3),
    }


def _due(wait: float) -> object:
    if wait >= 0:
        return f"in {duration(wait)}"
    return Coloured(f"{duration(-wait)} ago; waits for a worker", "yellow")
