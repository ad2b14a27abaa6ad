"""The three alerts. Any process may check them; the store lets one of them send each signal."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from .. import signals
from ..admin.admin import Admin
from ..drivers.base import Driver, Transaction
from ..drivers.sql.stores import sidecar_of
from ..format.payload import encode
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


class _Memory:
    """The alerts that have been raised. On SQLite they are in a file, which needs no lock."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._sidecar = driver, sidecar_of(driver)
        self._in_file = self._sidecar.read(_KEY) if self._sidecar else None
        try:
            self.raised = msgspec.json.decode(self._in_file or b"", type=_Raised)
        except msgspec.DecodeError:  # There is no such file, or a power cut has damaged it.
            self.raised = driver.get(_KEY, _Raised) or _Raised()

    def replace(self, alerts: set[tuple[str, str]]) -> bool:
        """False if another process got in between. What this one saw may then be out of date."""

        def swap(tx: Transaction) -> bool:
            if unchanged := (tx.get(_KEY, _Raised) or _Raised()) == self.raised:
                tx.put(_KEY, _Raised(alerts, tx.now))
            return unchanged

        if self._sidecar:
            raised = _Raised(alerts, self._driver.now())
            return self._sidecar.swap(_KEY, self._in_file, encode(raised))
        return self._driver.transact(swap)


def check(admin: Admin) -> list[Alert]:
    """Send the signal of each alert that is new, and return all that hold."""
    memory, app = _Memory(admin.driver), admin.runtime.app
    before = memory.raised
    alerts = list(_find(admin, Backlog(admin), before))
    holding = {(alert.name, alert.queue) for alert in alerts}
    if holding != before.alerts and memory.replace(holding):
        with app.app_context():
            for name, queue, value in alerts:
                if (name, queue) not in before.alerts:
                    signals.emit(SIGNALS[name], app, queue=queue, value=value)
    return alerts


def current(admin: Admin, backlog: Backlog) -> list[Alert]:
    """The alerts that hold, with no write and no signal."""
    return list(_find(admin, backlog, _Memory(admin.driver).raised))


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
