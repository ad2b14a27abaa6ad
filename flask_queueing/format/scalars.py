"""The single values that JSON lacks, each with its tag and how it is written and read."""

import base64
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from markupsafe import Markup


def _write_moment(value: datetime | time) -> list[Any]:
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return [value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
    if isinstance(value, datetime) and value.tzinfo and (offset := value.utcoffset()) is not None:
        value = value.replace(tzinfo=timezone(offset))
    return [value.isoformat(), None, value.fold]


def _read_moment(value: datetime | time, zone: str | None, fold: int) -> datetime | time:
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


SCALARS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("int", hex, lambda data: int(data, 16)),
    float: ("float", repr, float),
    Decimal: ("decimal", str, Decimal),
    Markup: ("markup", str, Markup),
    UUID: ("uuid", str, UUID),
    type(Path()): ("path", str, Path),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode(), base64.b64decode),
    date: ("date", date.isoformat, date.fromisoformat),
    time: ("time", _write_moment, lambda d: _read_moment(time.fromisoformat(d[0]), *d[1:])),
    datetime: (
        "datetime",
        _write_moment,
        lambda data: _read_moment(datetime.fromisoformat(data[0]), *data[1:]),
    ),
    timedelta: (
        "timedelta",
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda d: timedelta(*d),
    ),
}
READERS = {tag: read for tag, _, read in SCALARS.values()}
