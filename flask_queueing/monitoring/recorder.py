"""Wait times, run times and outcomes: added up in each worker, and stored as a few records."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..drivers.base import Driver, Transaction
from ..drivers.sql.link import StoreLocked
from ..format.outcomes import Cancelled, Ending, Retry, Snoozed
from ..format.payload import Payload
from ..format.stored import StoredJob
from . import recent
from .series import SPANS, TOTAL, Series, Slice, histogram

# An app that makes up queue names, say one for each customer, must not grow the records for ever.
_MOST_SERIES = 500
_OVERFLOW = "(other) (other)"


@dataclass(slots=True)
class _Tally:
    """The times are only noted for each job, because sorting many at once costs far less."""

    done: int = 0
    retried: int = 0
    failed: int = 0
    waits: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)

    def series(self) -> Series:
        counts, sums = (self.done, self.retried, self.failed), (sum(self.waits), sum(self.runs))
        return Series(*counts, *sums, histogram(self.waits), histogram(self.runs))


class Recorder:
    """Adds up one worker's attempts in memory, until `flush` adds them to the store's figures."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tallies: defaultdict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._latest: deque[tuple[StoredJob, Payload, Ending]] = deque(maxlen=recent.KEPT)
        # Only `flush` uses these. They hold what a lock has kept it from storing.
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._entries: list[recent.Recent] = []

    def record(self, attempts: Sequence[tuple[StoredJob, Payload, Ending]], skew: float) -> None:
        """`skew` is how far the store's clock is ahead of this machine's."""
        with self._lock:
            self._latest += attempts
            for job, payload, ending in attempts:
                if isinstance(ending.outcome, Cancelled):
                    continue  # It has expired. It is listed, but neither ran nor failed.
                tally = self._tallies[job.queue, payload.job]
                if isinstance(ending.outcome, Retry | Snoozed):
                    tally.retried += 1
                elif ending.went_wrong:
                    tally.failed += 1
                else:
                    tally.done += 1
                if ending.started:  # Nobody has the times of one that went down with its worker.
                    waited = ending.started + skew - job.due
                    tally.waits.append(waited if waited > 0 and job.due else 0)
                    tally.runs.append(ending.seconds)

    def flush(self, driver: Driver) -> None:
        """If a lock is in the way, the figures wait for the next call.

        After any other error they are dropped, because they may have been stored.
        """
        with self._lock:
            tallies, self._tallies = self._tallies, defaultdict(_Tally)
            latest, self._latest = self._latest, deque(maxlen=recent.KEPT)
        series, self._series = self._series, defaultdict(Series)
        for (queue, job), tally in tallies.items():
            series[f"{queue} {job}"].add(tally.series())
        entries = [*self._entries, *(recent.Recent.of(*attempt) for attempt in latest)]
        entries, self._entries = entries[-recent.KEPT :], []

        def work(tx: Transaction) -> None:
            keys: dict[str, float | None] = {TOTAL: None}
            keys |= {span.key(tx.now): span.seconds + span.step for span in SPANS.values()}
            tx.load([*keys, recent.HEAD])
            for key, ttl in keys.items():
                stored = tx.get(key, Slice) or {}
                for name, new in series.items():
                    fits = name in stored or len(stored) < _MOST_SERIES
                    stored.setdefault(name if fits else _OVERFLOW, Series()).add(new)
                tx.put(key, stored, ttl)
            recent.append(tx, entries)

        try:
            if entries:
                driver.transact(work)
        except StoreLocked:
            self._series, self._entries = series, entries
            raise
