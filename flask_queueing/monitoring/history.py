"""Reading metrics back: over time, per queue and per job class."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec

from ..drivers.base import Driver
from .class_names import defined_classes, is_called, name_of, shared_names
from .series import TOTAL, Series, Slice, Span

K = TypeVar("K")

_decode = msgspec.json.Decoder(Slice).decode


class Source(NamedTuple):
    queue: str
    job: str


class History:
    """The attempts of a span, or those of one queue or job class in it."""

    def __init__(
        self, driver: Driver, span: Span, now: float, queue: str = "", job: str = ""
    ) -> None:
        stored = driver.read([span.key(start) for start in span.starts(now)])
        self._slices = {
            start: [
                (source, series)
                for source, series in _entries(stored.get(span.key(start)))
                if queue in ("", source.queue) and (not job or is_called(source.job, job))
            ]
            for start in span.starts(now)
        }
        sources = _sum_by(entry for entries in self._slices.values() for entry in entries)
        self.total = Series.sum(sources.values())
        self.by_queue = _sum_by((source.queue, series) for source, series in sources.items())
        self.by_class = _sum_by((source.job, series) for source, series in sources.items())

    def over_time(self) -> dict[int, Series]:
        """By the start of each slice, earliest first."""
        return {
            start: Series.sum(series for _, series in entries)
            for start, entries in self._slices.items()
        }


def totals(driver: Driver) -> dict[Source, Series]:
    """Every attempt there has been, under the name that people know its class by.

    A class that has moved to another module keeps its name, and its figures run on.
    """
    entries = list(_entries(driver.read([TOTAL]).get(TOTAL)))
    shared = shared_names(defined_classes() & {source.job for source, _ in entries})
    return _sum_by((Source(queue, name_of(job, shared)), each) for (queue, job), each in entries)


def _entries(raw: bytes | None) -> Iterable[tuple[Source, Series]]:
    for key, series in _decode(raw or b"{}").items():
        queue, _, job = key.partition(" ")
        yield Source(queue, job), series


def _sum_by(entries: Iterable[tuple[K, Series]]) -> dict[K, Series]:
    sums: defaultdict[K, Series] = defaultdict(Series)
    for key, series in entries:
        sums[key].add(series)
    return dict(sums)
