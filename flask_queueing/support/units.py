"""Durations and rates, as code and people write them."""

import re
import time
from datetime import datetime, timedelta

Duration = float | timedelta

_LONGEST = 100 * 365 * 86400
_UNITS = {
    name: length
    for length, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_DURATION = re.compile(r"\s*(\d*\.?\d+)?\s*([a-z]+)?\s*")
_RATE = re.compile(r"\s*(\d[\d_]*)\s*(?:/|per\b)(.+)")


def seconds(value: object) -> float:
    """Read a number of seconds, a timedelta, or text such as "90" or "2 min"."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and (match := _DURATION.fullmatch(value.lower())):
        amount, unit = match.groups()
        if (amount or unit) and (unit or "s") in _UNITS:
            value = float(amount or 1) * _UNITS[unit or "s"]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a duration; give seconds, such as 90 or 1.5")
    if not 0 <= value <= _LONGEST:
        raise ValueError(f"{value!r} is not between 0 seconds and 100 years")
    return float(value)


def seconds_from_now(value: object) -> float:
    """Read a duration, or a moment. One that has passed gives 0."""
    if not isinstance(value, datetime):
        return seconds(value)
    if value.utcoffset() is None:
        raise ValueError("the datetime has no time zone; use datetime.now(UTC), or a timedelta")
    return seconds(max(value.timestamp() - time.time(), 0))


def positive_seconds(value: object) -> float:
    if not (result := seconds(value)):
        raise ValueError("it must be more than 0 seconds")
    return result


def count(value: object) -> int:
    """Read a whole number of at least one."""
    if isinstance(value, str) and value.strip().replace("_", "").isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{value!r} is not a whole number of at least 1")
    return value


def rate(text: str) -> tuple[int, float]:
    """Read "50/minute" or "10 per 5 s" as a count and a period in seconds."""
    if not (match := _RATE.fullmatch(str(text).lower())):
        raise ValueError(f'{text!r} is not a rate; write it like "50/minute" or "10/5s"')
    return count(match[1]), positive_seconds(match[2])
