"""Values as people read them. These are the templates' filters."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any

from markupsafe import Markup

from ..support.ids import digest
from ..support.text import count, duration, percent, plural


def when(moment: float | datetime, now: float) -> Markup:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    ahead = moment.timestamp() - now
    unit = 60 if abs(ahead) >= 60 else 1
    gap = duration(abs(ahead) // unit * unit)
    text = "just now" if abs(ahead) < 1 else f"in {gap}" if ahead > 0 else f"{gap} ago"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), f"{moment:%a %d %b %Y, %H:%M:%S} UTC", text
    )


def clock(moment: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(moment, zone):%a %d %b, %H:%M:%S %Z}"


FILTERS: dict[str, Callable[..., Any]] = {
    "amount": lambda number: f"{round(number, 2):,.15g}",
    "clock": clock,
    "count": count,
    "digest": digest,
    "duration": duration,
    "megabytes": lambda size: f"{size / 2**20:,.0f} MB",
    "percent": percent,
    "plural": plural,
    "when": when,
}
