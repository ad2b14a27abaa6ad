"""`flask queue status`."""

import json
import time
from contextlib import suppress
from typing import Any, get_args

import click

from ..admin.admin import Admin
from ..app.runtime import current_runtime
from ..drivers.base import FairKeys
from ..errors import StoreUnavailable
from ..format.stored import State
from ..monitoring import alerts
from ..monitoring.backlog import Backlog
from ..monitoring.counts import CachedCounts
from ..monitoring.overview import JobRow, Overview, QueueRow
from ..monitoring.series import SPANS, Span
from ..support import units
from ..support.text import duration, percent, plural
from .base import Parsed, commands, connection_option, json_option
from .printing import Coloured, print_json, print_table, say

_COUNTED: tuple[State, ...] = ("queued", "delayed", "running", "failed")
_FIGURES = ["Wait p50", "Wait p95", "Oldest", "Fail share", "Ended"]


class _Status:
    """One reading of a store's figures, to print as tables or as JSON."""

    def __init__(self, admin: Admin, span: Span) -> None:
        self._driver, self._span, self._settings = admin.driver, span, admin.runtime.settings
        self._alerts = alerts.check(admin)
        self._backlog = Backlog(admin)
        overview = Overview(admin, self._backlog, CachedCounts.take(admin.driver), span)
        self._queues, self._jobs = overview.queues, overview.jobs
        self._workers = sum(worker.takes_jobs for worker in self._backlog.workers)

    def as_json(self) -> dict[str, Any]:
        return {
            "period": self._span.name,
            "workers": self._workers,
            "queues": [_queue_json(queue) for queue in self._queues],
            "jobs": [_figures_json(job) for job in self._jobs],
            "alerts": [alert._asdict() for alert in self._alerts],
        }

    def print(self) -> None:
        workers = plural(self._workers, "worker")
        say(f"{self._driver.address}: {workers}. Figures are for the last {self._span.name}.")
        for worker in self._backlog.workers:
            if worker.problem:
                say(f"Worker {worker.id} on {worker.host}: {worker.problem}", "red")
        say()
        if not self._queues:
            say("No jobs yet.")
            return
        print_table(
            ["Queue", "Waiting", "Delayed", "Running", "Failed", "Workers", *_FIGURES],
            [
                [
                    Coloured(f"{queue.name} (paused)", "yellow") if queue.paused else queue.name,
                    *(queue.counts.get(state, 0) for state in _COUNTED),
                    queue.workers,
                    *self._figures(queue),
                ]
                for queue in self._queues
            ],
        )
        if shares := [(queue.name, share) for queue in self._queues for share in queue.shares]:
            say()
            print_table(
                ["Queue", "Fair key", "Waiting", "Share"],
                [
                    [name, s.name if s.is_key else f"({s.name})", s.jobs, percent(s.fraction)]
                    for name, s in shares
                ],
            )
        if self._jobs:
            say()
            print_table(["Job", *_FIGURES], [[job.name, *self._figures(job)] for job in self._jobs])
        warnings = [str(alert) for alert in self._alerts if alert.name != "queue_unserved"]
        warnings += [
            f"{alerts.Alert('queue_unserved', queue, 0)} Start one with `flask queue work`."
            for queue in self._backlog.unserved
        ]
        if warnings:
            say()
        for warning in warnings:
            say(warning, "red")

    def _figures(self, row: JobRow) -> list[object]:
        def red_from(limit: float, value: float | None) -> str | None:
            return "red" if value and value >= limit else None

        attempts, settings = row.attempts, self._settings
        waits = attempts.wait(0.5), attempts.wait(0.95), row.oldest
        share = attempts.failure_share
        return [
            *(Coloured(duration(wait), red_from(settings.alert_wait, wait)) for wait in waits),
            Coloured(percent(share), red_from(settings.alert_failure_share, share)),
            attempts.ended,
        ]


def _figures_json(row: JobRow) -> dict[str, Any]:
    attempts = row.attempts
    return {
        "name": row.name,
        "wait_p50": attempts.wait(0.5),
        "wait_p95": attempts.wait(0.95),
        "oldest_waiting": row.oldest,
        "failure_share": attempts.failure_share,
        "run_p50": attempts.run(0.5),
        "run_p95": attempts.run(0.95),
        "attempts": {"done": attempts.done, "retried": attempts.retried, "failed": attempts.failed},
    }


def _queue_json(queue: QueueRow) -> dict[str, Any]:
    counts = {state: queue.counts.get(state, 0) for state in get_args(State)}
    state = {"workers": queue.workers, "paused": queue.paused, "unserved": queue.unserved}
    keys = queue.fair_keys or FairKeys({}, 0)
    largest = [{"key": key, "waiting": jobs} for key, jobs in keys.largest.items()]
    fair_keys = {"count": keys.count, "largest": largest}
    return {**_figures_json(queue), "counts": counts, **state, "fair_keys": fair_keys}


@commands.command()
@connection_option
@click.option(
    "--period",
    type=click.Choice(list(SPANS), case_sensitive=False),
    default="hour",
    help="What the wait times and the failure share cover. [hour]",
)
@click.option("--watch", is_flag=True, help="Show it again and again, until Ctrl-C.")
@click.option(
    "--interval",
    type=Parsed("seconds", units.positive_seconds),
    default=2,
    help="Pause between the rounds of --watch. [2]",
)
@json_option
def status(
    connection: str | None, period: str, watch: bool, interval: float, as_json: bool
) -> None:
    """Show each queue's jobs, how long they wait, and the share that fails."""
    admin, span = Admin(current_runtime(), connection), SPANS[period]
    admin.connection.check_tables()  # Without its outbox, a healthy Redis gets no jobs.
    report = _Status(admin, span)
    if not watch:
        return print_json(report.as_json()) if as_json else report.print()
    with suppress(KeyboardInterrupt):
        while True:
            if as_json:
                click.echo(json.dumps(report.as_json()))
            else:
                click.clear()
                report.print()
            report = _next_status(admin, span, interval)
    return None


def _next_status(admin: Admin, span: Span, interval: float) -> _Status:
    """A watch that has begun outlasts an outage, as a worker does."""
    while True:
        time.sleep(interval)
        try:
            return _Status(admin, span)
        except StoreUnavailable as error:
            say(error, "red", err=True)
