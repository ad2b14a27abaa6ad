"""A job's options: checked once, when its class is defined."""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Literal, get_args

from ..errors import DefinitionError, checked
from ..support import units
from ..support.annotations import annotations_of
from ..support.units import Duration
from .mixins import give_way_to_mixins

CONNECTIONS = ("database", "redis", "sync")
HIGHEST_PRIORITY = 1000
LARGEST_GROUP = 1000
_QUEUE_NAME = re.compile(r"\w[\w.:-]{0,63}")
MAY_BE_METHODS = ("queue", "delay")  # Such a method is asked at each dispatch.

QueueName = str | Enum


def connection_name(value: object) -> str:
    name = str(value).strip().lower()
    if name not in CONNECTIONS:
        raise ValueError(f"{value!r} is not a connection; use one of {', '.join(CONNECTIONS)}")
    return name


def queue_name(value: object) -> str:
    """An enum's member goes by its value if that is text, and otherwise by its name."""
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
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


def _backoff(value: object) -> object:
    return value if inspect.isfunction(value) else backoff_steps(value)


def _priority(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or abs(value) > HIGHEST_PRIORITY:
        raise ValueError(
            f"{value!r} is not a whole number from -{HIGHEST_PRIORITY} to {HIGHEST_PRIORITY}"
        )
    return int(value)


def _group_size(value: object) -> int:
    if (size := units.count(value)) > LARGEST_GROUP:
        raise ValueError(f"a group can have up to {LARGEST_GROUP:,} jobs")
    return size


def duration_or_moment(value: object) -> float | datetime:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError("the datetime has no time zone")
    return value if isinstance(value, datetime) else units.seconds(value)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is neither True nor False")
    return value


def _deadline(value: object) -> object:
    return value if callable(value) else duration_or_moment(value)


def _unique_until(value: object) -> object:
    if value not in ("finished", "processing"):
        raise ValueError(f'{value!r} is neither "finished" nor "processing"')
    return value


def _job_name(value: object) -> str:
    if not (isinstance(value, str) and value.isprintable()):
        raise ValueError("it must be a line of text")
    return value


class HasOptions:
    """The options of 0.1.0. Each has its type, the function that checks it, and its default.

    None leaves the choice to the worker or the app.
    """

    queue: ClassVar[Annotated[QueueName | Callable[..., Any], queue_name]] = "default"
    connection: ClassVar[Annotated[str | None, connection_name]] = None
    delay: ClassVar[Annotated[Duration | Callable[..., Any] | None, units.seconds]] = None
    tries: ClassVar[Annotated[int | None, units.count]] = None
    timeout: ClassVar[Annotated[Duration | None, units.positive_seconds]] = None
    # This takes one wait, a list of them, or a method that gives one for an error.
    backoff: ClassVar[Annotated[Any, _backoff]] = None
    # This takes a duration, an aware datetime, or a method that gives one.
    retry_until: ClassVar[Annotated[Any, _deadline]] = None
    after_commit: ClassVar[Annotated[bool | None, _switch]] = None
    delete_when_missing_models: ClassVar[Annotated[bool, _switch]] = False
    encrypted: ClassVar[Annotated[bool, _switch]] = False
    keep_for: ClassVar[Annotated[Duration | None, units.positive_seconds]] = None
    job_name: ClassVar[Annotated[str | None, _job_name]] = None
    unique: ClassVar[Annotated[bool, _switch]] = False
    unique_for: ClassVar[Annotated[Duration | None, units.positive_seconds]] = None
    unique_until: ClassVar[Annotated[Literal["finished", "processing"], _unique_until]] = "finished"
    debounce: ClassVar[Annotated[Duration | None, units.positive_seconds]] = None


class LaterOptions:
    """The options that came after 0.1.0. They are no base of `Job`, because their names are free.

    A class that has an argument, an annotated constant or a method of such a name keeps it.
    """

    priority: ClassVar[Annotated[int | None, _priority]] = None
    expires: ClassVar[Annotated[Duration | datetime | None, duration_or_moment]] = None
    max_debounce: ClassVar[Annotated[Duration | None, units.positive_seconds]] = None
    bulk: ClassVar[Annotated[int | None, _group_size]] = None


def _parser_in(annotation: object) -> Any:
    (annotated,) = get_args(annotation)
    _, parser = get_args(annotated)
    return parser


FIRST_OPTION_NAMES = frozenset(annotations_of(HasOptions))
PARSERS = {
    name: _parser_in(hint)
    for name, hint in (annotations_of(HasOptions) | annotations_of(LaterOptions)).items()
}
OPTION_NAMES = frozenset(PARSERS)
give_way_to_mixins(HasOptions, FIRST_OPTION_NAMES)
_LIKELY_MEANT = {
    **dict.fromkeys(["retries", "max_retries", "max_tries", "max_attempts", "tires"], "tries"),
    **dict.fromkeys(["time_limit", "job_timeout"], "timeout"),
    **dict.fromkeys(["retry_backoff", "retry_delay"], "backoff"),
    "queue_name": "queue",
}


class Options(SimpleNamespace):
    """The checked options of one class, by their names. Durations are in seconds."""

    @classmethod
    def of_class(cls, owner: type) -> "Options":
        _refuse_misspellings(owner)
        values = {name: getattr(HasOptions, name, None) for name in OPTION_NAMES}
        for name, parse in PARSERS.items():
            if name in MAY_BE_METHODS and inspect.isfunction(getattr(owner, name)):
                continue
            if not _is_users_own(owner, name) and (value := getattr(owner, name, None)) is not None:
                values[name] = checked(DefinitionError, f"{owner.__name__}.{name}", parse, value)
        return cls(**values)

    def overridden_by(self, overrides: Mapping[str, Any]) -> "Options":
        return Options(**{**vars(self), **overrides}) if overrides else self


def _is_users_own(owner: type, name: str) -> bool:
    if name in FIRST_OPTION_NAMES or not hasattr(owner, name):
        return False
    is_annotated = any(name in annotations_of(base) for base in owner.__mro__)
    return is_annotated or hasattr(inspect.getattr_static(owner, name), "__get__")


def _refuse_misspellings(owner: type) -> None:
    arguments = annotations_of(owner)
    for name, value in vars(owner).items():
        if name in OPTION_NAMES or name in arguments or name[0] == "_" or hasattr(value, "__get__"):
            continue
        close = difflib.get_close_matches(name, FIRST_OPTION_NAMES, n=1, cutoff=0.87)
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


NO_OPTIONS = Options.of_class(HasOptions)
