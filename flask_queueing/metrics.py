"""Wait times, run times and outcomes: added up in each worker, and stored as a few records."""

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from .drivers.base import Driver, Transaction
from .message import Body, Stored
from .outcome import Outcome

# A histogram's buckets end at these seconds, from a millisecond to some days.
BOUNDS = [0.001 * 1.5**n for n in range(50)]
# Each span is stored in slices of so many seconds, and each slice is dropped once it is too old.
SPANS = {"hour": (3600, 60), "day": (86400, 900), "week": (604800, 7200)}
TOTAL, RECENT = "metrics:total", "metrics:recent"
_RECENT_JOBS = 200


class Series(Struct, array_like=True):
    """The attempts of one job class on one queue."""

    done: int = 0
    retried: int = 0
    failed: int = 0
    waited: float = 0
    ran: float = 0
    waits: dict[int, int] = {}  # by index into BOUNDS
    runs: dict[int, int] = {}

    def add(self, other: "Series") -> None:
        self.done += other.done
        self.retried += other.retried
        self.failed += other.failed
        self.waited += other.waited
        self.ran += other.ran
        for mine, theirs in ((self.waits, other.waits), (self.runs, other.runs)):
            for bucket, count in theirs.items():
                mine[bucket] = mine.get(bucket, 0) + count


Slice = dict[str, Series]  # by "<queue> <job>"


class Recent(Struct, array_like=True):
    id: str
    name: str
    queue: str
    outcome: str
    started: float
    seconds: float


def slice_key(span: str, moment: float) -> str:
    step = SPANS[span][1]
    return f"metrics:{span}:{int(moment // step * step):011d}"


class Recorder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: dict[tuple[str, str], Series] = {}
        self._recent: deque[tuple[str, str, str, Outcome]] = deque(maxlen=_RECENT_JOBS)

    def record(self, attempts: Iterable[tuple[Stored, Body, Outcome]], skew: float) -> None:
        """`skew` is how far the store's clock is ahead of this machine's."""
        with self._lock:
            for job, body, outcome in attempts:
                if (series := self._series.get((job.queue, body.job))) is None:
                    series = self._series[job.queue, body.job] = Series()
                if outcome.kind == "retry":
                    series.retried += 1
                elif outcome.failure:
                    series.failed += 1
                else:
                    series.done += 1
                waited = max(outcome.started + skew - job.due, 0) if job.due else 0
                series.waited += waited
                series.ran += outcome.seconds
                bucket = bisect_left(BOUNDS, waited)
                series.waits[bucket] = series.waits.get(bucket, 0) + 1
                bucket = bisect_left(BOUNDS, outcome.seconds)
                series.runs[bucket] = series.runs.get(bucket, 0) + 1
                self._recent.append((job.id, body.job, job.queue, outcome))

    def flush(self, driver: Driver) -> None:
        """What cannot be stored, because the store is away, is dropped."""
        with self._lock:
            series, self._series = self._series, {}
            recent = [Recent(i, n, q, o.kind, o.started, o.seconds) for i, n, q, o in self._recent]
            self._recent.clear()

        def work(tx: Transaction) -> None:
            keys: dict[str, float | None] = {TOTAL: None}
            keys |= {slice_key(span, tx.now): sum(sizes) for span, sizes in SPANS.items()}
            tx.load([*keys, RECENT])
            for key, ttl in keys.items():
                stored = tx.get(key, Slice) or {}
                for (queue, job), new in series.items():
                    stored.setdefault(f"{queue} {job}", Series()).add(new)
                tx.put(key, stored, ttl)
            tx.put(RECENT, [*(tx.get(RECENT, list[Recent]) or []), *recent][-_RECENT_JOBS:], 86400)

        if series:
            driver.transact(work)
