"""Figures as short text. None, for a figure that there is no data for, is a dash."""

_NONE = "\N{EN DASH}"


def count(number: float | None) -> str:
    return _NONE if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return _NONE
    # Rounding must not turn a few failures into none, nor a few successes.
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(100 * share, 1):g}%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _NONE
    if 0 < seconds < 0.001:
        return "<1 ms"
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for below, length, unit in ((60, 1, "s"), (3600, 60, "min"), (172800, 3600, "h")):
        if seconds < below:
            amount = seconds / length
            return f"{round(amount, 1 if amount < 10 else 0):g} {unit}"
    return f"{seconds / 86400:,.0f} days"
