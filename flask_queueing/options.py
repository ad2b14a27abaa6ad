"""A job's options: checked once, when its class is defined."""

import difflib
import inspect
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from . import units
from .config import connection_name
from .errors import DefinitionError, checked

_QUEUE_NAME = re.compile(r"\w[\w.:-]{0,63}")


def queue_name(value: object) -> str:
    if not isinstance(value, str) or not _QUEUE_NAME.fullmatch(value.strip()):
        raise ValueError(
            f"{value!r} is not a queue name; use up to 64 letters, digits, dots, colons and dashes"
        )
    return value.strip()


def backoff_steps(value: object) -> tuple[float, ...]:
    if isinstance(value, str):
        value = re.split(r"[,;/]", value)
    steps = tuple(map(units.seconds, value if isinstance(value, Sequence) else [value]))
    if not steps:
        raise ValueError("it needs at least one wait")
    return steps


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is neither True nor False")
    return value


def _deadline(value: object) -> object:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError("the datetime has no time zone")
    return value if callable(value) or isinstance(value, datetime) else units.seconds(value)


def _unique_until(value: object) -> object:
    if value not in ("finished", "processing"):
        raise ValueError(f'{value!r} is neither "finished" nor "processing"')
    return value


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "queue": queue_name,
    "connection": connection_name,
    "delay": units.seconds,
    "tries": units.count,
    "timeout": units.positive_seconds,
    "backoff": backoff_steps,
    "retry_until": _deadline,
    "after_commit": _switch,
    "delete_when_missing_models": _switch,
    "encrypted": _switch,
    "keep_for": units.positive_seconds,
    "unique": _switch,
    "unique_for": units.positive_seconds,
    "unique_until": _unique_until,
    "debounce": units.positive_seconds,
}
OPTION_NAMES = frozenset(_PARSERS) | {"job_name"}
_LIKELY_MEANT = {
    **dict.fromkeys(["retries", "max_retries", "max_tries", "max_attempts", "tires"], "tries"),
    **dict.fromkeys(["time_limit", "job_timeout"], "timeout"),
    **dict.fromkeys(["retry_backoff", "retry_delay"], "backoff"),
    "queue_name": "queue",
}


@dataclass(frozen=True, slots=True)
class Options:
    """None means that the job leaves the choice to the worker or the app."""

    queue: str = "default"
    connection: str | None = None
    delay: float = 0
    tries: int | None = None
    timeout: float | None = None
    backoff: tuple[float, ...] | None = None
    retry_until: Any = None
    after_commit: bool | None = None
    delete_when_missing_models: bool = False
    encrypted: bool = False
    keep_for: float | None = None
    unique: bool = False
    unique_for: float | None = None
    unique_until: str = "finished"
    debounce: float | None = None

    @classmethod
    def of_class(cls, owner: type) -> "Options":
        _refuse_misspellings(owner)
        values = {}
        for name, parse in _PARSERS.items():
            if (value := getattr(owner, name)) is not None:
                values[name] = checked(DefinitionError, f"{owner.__name__}.{name}", parse, value)
        return cls(**values)


def _refuse_misspellings(owner: type) -> None:
    arguments = inspect.get_annotations(owner)
    for name, value in vars(owner).items():
        if name in OPTION_NAMES or name in arguments or name[0] == "_" or hasattr(value, "__get__"):
            continue
        close = difflib.get_close_matches(name, OPTION_NAMES, n=1, cutoff=0.87)
        if meant := _LIKELY_MEANT.get(name, close[0] if close else None):
            raise DefinitionError(
                f"{owner.__name__}.{name} is not an option. Did you mean {meant}? "
                "If it is a constant of your own, annotate it with ClassVar."
            )


@dataclass(frozen=True, slots=True)
class Defaults:
    """A worker's flags: the limits for jobs that set none of their own."""

    tries: int = 3
    timeout: float = 60
    backoff: tuple[float, ...] | None = None

    def wait_after(self, attempt: int, options: Options) -> float:
        if steps := options.backoff or self.backoff:
            return steps[min(attempt, len(steps)) - 1]
        # The jitter spreads out jobs that failed together.
        return min(5 * 2.0 ** min(attempt - 1, 10), 3600) * random.uniform(0.75, 1.25)
