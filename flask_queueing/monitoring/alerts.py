"""The three alerts. Any process may check them; the store lets one of them send each signal."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from .. import signals
from ..admin.admin import Admin
from ..drivers.base import Transaction
from ..support.text import duration, percent
from .backlog import Backlog
from .history import History
from .series import SPANS

SIGNALS = {
    "queue_unserved": signals.queue_unserved,
    "wait_too_long": signals.wait_too_long,
    "failure_share_high": signals.failure_share_high,
}

_KEY = "alerts"
_LATELY = SPANS["hour"]._replace(seconds=900)
_FEWEST_FAILURES = 3  # One failure in one job is 100%, and no trend.
_CLEARS_AT = 0.5  # of the threshold, so that a figure which hovers around it fires once


class Alert(NamedTuple):
    """A figure of one queue that has passed its threshold."""

    name: str  # of its signal
    queue: str
    value: float

    def __str__(self) -> str:
        if self.name == "failure_share_high":
            lately = duration(_LATELY.seconds)
            return f"{percent(self.value)} of the jobs on {self.queue} failed in the last {lately}."
        if self.name == "wait_too_long":
            return f"A job on {self.queue} has waited for {duration(self.value)}."
        return f"Jobs are waiting on {self.queue}, and no worker serves it."


class _Raised(Struct):
    alerts: set[tuple[str, str]] = set()  # name and queue
    changed: float = 0


def check(admin: Admin) -> list[Alert]:
    """Send the signal of each alert that is new, and return all that hold."""
    driver, app = admin.driver, admin.runtime.app
    before = driver.get(_KEY, _Raised) or _Raised()
    alerts = list(_find(admin, Backlog(admin), before))
    holding = {(alert.name, alert.queue) for alert in alerts}

    def swap(tx: Transaction) -> bool:
        # If another process got in between, what this one saw may be out of date.
        if unchanged := (tx.get(_KEY, _Raised) or _Raised()) == before:
            tx.put(_KEY, _Raised(holding, tx.now))
        return unchanged

    if holding != before.alerts and driver.transact(swap):
        with app.app_context():
            for name, queue, value in alerts:
                if (name, queue) not in before.alerts:
                    signals.emit(SIGNALS[name], app, queue=queue, value=value)
    return alerts


def current(admin: Admin, backlog: Backlog) -> list[Alert]:
    """The alerts that hold, with no write and no signal."""
    return list(_find(admin, backlog, admin.driver.get(_KEY, _Raised) or _Raised()))


def _find(admin: Admin, backlog: Backlog, raised: _Raised) -> Iterator[Alert]:
    settings = admin.runtime.settings

    def passes(alert: Alert, threshold: float) -> bool:
        holds = (alert.name, alert.queue) in raised.alerts
        return alert.value >= threshold * (_CLEARS_AT if holds else 1)

    for queue, waited in backlog.oldest.items():
        # A worker that is being restarted gets as long as one that has gone silent.
        alert = Alert("queue_unserved", queue, waited)
        if passes(alert, settings.retry_after) and backlog.is_unserved(queue):
            yield alert
        alert = Alert("wait_too_long", queue, waited)
        if passes(alert, settings.alert_wait) and not backlog.is_paused(queue):
            yield alert
    for queue, attempts in History(admin.driver, _LATELY, admin.driver.now()).by_queue.items():
        alert = Alert("failure_share_high", queue, attempts.failure_share or 0)
        if attempts.failed >= _FEWEST_FAILURES and passes(alert, settings.alert_failure_share):
            yield alert
