"""Prometheus metrics. They are read from the store, so any one process reports for all workers."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import get_args

from flask import Flask, current_app, has_app_context

from ..admin.admin import Admin
from ..app.runtime import current_runtime
from ..format.stored import State
from ..support.extras import needs_extra
from . import alerts
from .backlog import Backlog
from .counts import counts_no_older_than
from .history import Source, totals
from .series import BOUNDS, Histogram, Series

with needs_extra("prometheus"):
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.registry import Collector

_PREFIX = "flask_queue_"
_OLDEST_COUNT = 90  # seconds; enough for Prometheus's default of one scrape a minute
_EXPOSED_BUCKETS = range(0, len(BOUNDS), 3)  # Each one is a time series for every job class.


class QueueCollector(Collector):
    """A prometheus-client collector for one connection of one app."""

    def __init__(self, app: Flask, connection: str | None) -> None:
        self._app, self._connection = app, connection

    def describe(self) -> Iterable[Metric]:
        """Without this, registering would call `collect`, and need the store at start-up."""
        return []

    def collect(self) -> Iterable[Metric]:
        # The teardown of a second context would remove a session that is scoped to the thread.
        is_in_app = has_app_context() and current_app == self._app
        with nullcontext() if is_in_app else self._app.app_context():
            admin = Admin(current_runtime(), self._connection)
            ended = totals(admin.driver)
            return [*_gauges(admin, {source.queue for source in ended}), *_attempts(ended)]

    def exposition(self) -> tuple[bytes, dict[str, str]]:
        """The body and the headers of an answer to a scrape."""
        return generate_latest(self), {"Content-Type": CONTENT_TYPE_LATEST}


def _gauges(admin: Admin, used_queues: set[str]) -> Iterable[Metric]:
    holding = {(alert.name, alert.queue) for alert in alerts.check(admin)}
    backlog = Backlog(admin)
    counts, age = counts_no_older_than(admin.driver, _OLDEST_COUNT)
    # A queue that has emptied reads 0, where a missing series would look like a failed scrape.
    queues = sorted({*counts, *backlog.oldest, *used_queues})

    jobs = _gauge("jobs", "Jobs in the store.", "state")
    oldest = _gauge("oldest_wait_seconds", "How long the first due job has waited.")
    workers = _gauge("workers", "Live workers that serve the queue.")
    paused = _gauge("paused", "1 while the queue is paused.")
    raised = _gauge("alert", "1 while the alert holds.", "alert")
    for queue in queues:
        oldest.add_metric([queue], backlog.oldest.get(queue, 0))
        workers.add_metric([queue], backlog.served_by(queue))
        paused.add_metric([queue], backlog.is_paused(queue))
        for state in get_args(State):
            jobs.add_metric([queue, state], counts.get(queue, {}).get(state, 0))
        for name in alerts.SIGNALS:
            raised.add_metric([queue, name], (name, queue) in holding)
    about = "How long ago the jobs were counted."
    counted = GaugeMetricFamily(f"{_PREFIX}count_age_seconds", about, value=age)
    return jobs, counted, oldest, workers, paused, raised


def _gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(_PREFIX + name, about, labels=["queue", *labels])


def _attempts(ended: dict[Source, Series]) -> Iterable[Metric]:
    labels = ["queue", "job_class"]  # Prometheus keeps `job` for the scrape's own name.
    attempts = CounterMetricFamily(
        f"{_PREFIX}attempts", "Attempts that have ended.", labels=[*labels, "outcome"]
    )
    waits = HistogramMetricFamily(f"{_PREFIX}wait_seconds", "Time in the queue.", labels=labels)
    runs = HistogramMetricFamily(f"{_PREFIX}run_seconds", "Time that attempts ran.", labels=labels)
    for source, series in ended.items():
        for outcome in ("done", "retried", "failed"):
            attempts.add_metric([*source, outcome], getattr(series, outcome))
        waits.add_metric(source, _cumulative(series.waits), series.waited)
        runs.add_metric(source, _cumulative(series.runs), series.ran)
    return attempts, waits, runs


def _cumulative(histogram: Histogram) -> list[tuple[str, int]]:
    buckets = [
        (f"{BOUNDS[last]:.6g}", sum(n for bucket, n in histogram.items() if bucket <= last))
        for last in _EXPOSED_BUCKETS
    ]
    return [*buckets, ("+Inf", sum(histogram.values()))]
