"""Wait times, run times and outcomes: added up in each worker, and stored as a few records."""

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from .drivers.base import Driver, Transaction
from .message import Body, Stored
from .monitoring import recent
from .monitoring.series import BOUNDS, SPANS, TOTAL, Series, Slice
from .outcome import Outcome

# An app that makes up queue names, say one for each customer, must not grow the records for ever.
_MOST_SERIES = 500
_OVERFLOW = "(other) (other)"


class Recorder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: dict[tuple[str, str], Series] = {}
        self._latest: deque[tuple[Stored, Body, Outcome]] = deque(maxlen=recent.KEPT)

    def record(self, attempts: Iterable[tuple[Stored, Body, Outcome]], skew: float) -> None:
        """`skew` is how far the store's clock is ahead of this machine's."""
        with self._lock:
            for attempt in attempts:
                job, body, outcome = attempt
                if (series := self._series.get((job.queue, body.job))) is None:
                    series = self._series[job.queue, body.job] = Series()
                if outcome.kind == "retry":
                    series.retried += 1
                elif outcome.failure:
                    series.failed += 1
                else:
                    series.done += 1
                self._latest.append(attempt)
                if not outcome.started:  # It went down with its worker, and nobody has its times.
                    continue
                waited = max(outcome.started + skew - job.due, 0) if job.due else 0
                series.waited += waited
                series.ran += outcome.seconds
                bucket = bisect_left(BOUNDS, waited)
                series.waits[bucket] = series.waits.get(bucket, 0) + 1
                bucket = bisect_left(BOUNDS, outcome.seconds)
                series.runs[bucket] = series.runs.get(bucket, 0) + 1

    def flush(self, driver: Driver) -> None:
        """What cannot be stored, because the store is away, is dropped."""
        with self._lock:
            series, self._series = self._series, {}
            latest, self._latest = self._latest, deque(maxlen=recent.KEPT)
        entries = [recent.Recent.of(*attempt) for attempt in latest]

        def work(tx: Transaction) -> None:
            keys: dict[str, float | None] = {TOTAL: None}
            keys |= {span.key(tx.now): span.seconds + span.step for span in SPANS.values()}
            tx.load([*keys, recent.HEAD])
            for key, ttl in keys.items():
                stored = tx.get(key, Slice) or {}
                for (queue, job), new in series.items():
                    name = f"{queue} {job}"
                    fits = name in stored or len(stored) < _MOST_SERIES
                    stored.setdefault(name if fits else _OVERFLOW, Series()).add(new)
                tx.put(key, stored, ttl)
            recent.append(tx, entries)

        if series:
            driver.transact(work)
