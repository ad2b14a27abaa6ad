"""Bar charts, as numbers for a template to draw in SVG."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import count as count_up
from typing import NamedTuple

from ..app.settings import Settings
from ..monitoring.series import Series
from ..support.text import count, duration, percent


class Scale(NamedTuple):
    spell: Callable[[float], str]
    tops: Callable[[], Iterable[float]]  # rising, and each is still round when halved


def _decades(first: int) -> Iterable[float]:
    return (step * 10.0**power for power in count_up(first) for step in (2, 4, 6, 10))


def _durations() -> Iterable[float]:
    yield from (0.002, 0.004, 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 1, 2, 4, 10, 20, 40)
    yield from (60 * minutes for minutes in (1, 2, 4, 10, 20, 40, 60))
    yield from (3600 * hours for hours in (2, 4, 12, 24))
    yield from (86400 * days for days in _decades(0))


_SECONDS = Scale(duration, _durations)
_SHARE = Scale(percent, lambda: _decades(-2))
_NUMBER = Scale(count, lambda: _decades(0))


class Layer(NamedTuple):
    name: str
    tone: str  # a CSS class
    read: Callable[[Series], float | None]


class Bar(NamedTuple):
    tone: str
    top: float  # in percent of the chart's height, like `height`
    height: float


class Column(NamedTuple):
    caption: str
    bars: list[Bar]


class Chart:
    """Layers stand behind one another, or with `stacked`, on top of one another."""

    def __init__(
        self,
        slices: dict[int, Series],
        scale: Scale,
        *layers: Layer,
        stacked: bool = False,
        alert: float | None = None,
    ) -> None:
        self.layers, self._scale, self._stacked = layers, scale, stacked
        values = {start: [layer.read(s) for layer in layers] for start, s in slices.items()}
        known = [[value for value in row if value is not None] for row in values.values()]
        peak = max(sum(row) if stacked else max(row, default=0) for row in known)
        self._top = next(top for top in scale.tops() if top >= peak)
        self.is_empty = not any(known)
        self.ticks = [scale.spell(self._top), scale.spell(self._top / 2), "0"]
        self.alert = 100 - 100 * alert / self._top if alert and alert <= self._top else None
        self.columns = [self._column(start, row) for start, row in values.items()]

    def _column(self, start: int, values: list[float | None]) -> Column:
        bars, parts, floor = [], [], 100.0
        for layer, value in zip(self.layers, values, strict=True):
            if value is None:
                continue
            parts.append(f"{layer.name} {self._scale.spell(value)}")
            # A sliver tells a low figure from no figure.
            if value or not self._stacked:
                height = max(100 * value / self._top, 1.2)
                tone = layer.tone if value else "zero"
                bars.append(Bar(tone, round(floor - height, 1), round(height, 1)))
                if self._stacked:
                    floor -= height
        moment = f"{datetime.fromtimestamp(start, UTC):%a %H:%M} UTC"
        return Column(f"{moment}: {', '.join(parts) or 'no jobs'}", bars)


def draw(slices: dict[int, Series], settings: Settings) -> dict[str, Chart]:
    def percentiles(read: Callable[[Series, float], float | None]) -> tuple[Layer, Layer]:
        return (
            Layer("p95", "soft", lambda series: read(series, 0.95)),
            Layer("p50", "main", lambda series: read(series, 0.5)),
        )

    def outcome(name: str, tone: str) -> Layer:
        return Layer(name, tone, lambda s: getattr(s, name) if s.ended or s.retried else None)

    failed = Layer("failed", "bad", lambda series: series.failure_share)
    outcomes = outcome("done", "main"), outcome("retried", "warn"), outcome("failed", "bad")
    return {
        "wait": Chart(slices, _SECONDS, *percentiles(Series.wait), alert=settings.alert_wait),
        "failures": Chart(slices, _SHARE, failed, alert=settings.alert_failure_share),
        "throughput": Chart(slices, _NUMBER, *outcomes, stacked=True),
        "run": Chart(slices, _SECONDS, *percentiles(Series.run)),
    }
