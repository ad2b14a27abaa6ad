"""The stored form of metrics. Histograms add up across workers and time; percentiles would not."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

# A histogram's buckets end at these seconds, from a millisecond to some days.
BOUNDS = [0.001 * 1.5**n for n in range(50)]
TOTAL = "metrics:total"

Histogram = dict[int, int]  # by index into BOUNDS


class Span(NamedTuple):
    """A stretch of time up to now, stored in slices of `step` seconds that expire."""

    name: str
    seconds: int
    step: int

    def starts(self, now: float) -> range:
        last = int(now // self.step * self.step)
        return range(last - self.seconds + self.step, last + 1, self.step)

    def key(self, moment: float) -> str:
        return f"metrics:{self.name}:{int(moment // self.step * self.step):011d}"


SPANS = {
    span.name: span
    for span in (Span("hour", 3600, 60), Span("day", 86400, 1800), Span("week", 604800, 10800))
}


class Series(Struct, array_like=True):
    """Some attempts: as stored, those of one job class on one queue."""

    done: int = 0
    retried: int = 0
    failed: int = 0
    waited: float = 0
    ran: float = 0
    waits: Histogram = {}
    runs: Histogram = {}

    @classmethod
    def sum(cls, parts: Iterable["Series"]) -> "Series":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def add(self, other: "Series") -> None:
        self.done += other.done
        self.retried += other.retried
        self.failed += other.failed
        self.waited += other.waited
        self.ran += other.ran
        for mine, theirs in ((self.waits, other.waits), (self.runs, other.runs)):
            for bucket, count in theirs.items():
                mine[bucket] = mine.get(bucket, 0) + count

    @property
    def ended(self) -> int:
        return self.done + self.failed

    @property
    def failure_share(self) -> float | None:
        """Of the jobs that ended, those that failed for good."""
        return self.failed / self.ended if self.ended else None

    def wait(self, share: float) -> float | None:
        """The time in the queue that this share of the attempts stayed under."""
        return _percentile(self.waits, share)

    def run(self, share: float) -> float | None:
        return _percentile(self.runs, share)


Slice = dict[str, Series]  # by "<queue> <job>"


def histogram(times: Iterable[float]) -> Histogram:
    ordered = sorted(times)
    edges = [0, *(bisect_right(ordered, bound) for bound in BOUNDS), len(ordered)]
    return {bucket: high - low for bucket, (low, high) in enumerate(pairwise(edges)) if high > low}


def _percentile(counts: Histogram, share: float) -> float | None:
    rank = share * sum(counts.values())
    for bucket, count in sorted(counts.items()):
        if rank <= count:
            low = BOUNDS[bucket - 1] if bucket else 0
            high = BOUNDS[min(bucket, len(BOUNDS) - 1)]
            return low + (high - low) * rank / count
        rank -= count
    return None
