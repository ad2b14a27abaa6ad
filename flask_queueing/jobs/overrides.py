"""Other options for one dispatch, as `using()` gives them."""

import copy
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from ..errors import DispatchError, checked
from ..format.shapes import OVERRIDES
from .options import PARSERS, Options, backoff_steps, duration_or_moment
from .spec import spec_of

T = TypeVar("T")

# These say which jobs count as the same or run together, and so hold for a whole class.
_FIXED = {"bulk", "job_name", "unique", "unique_for", "unique_until", "debounce", "max_debounce"}
# A worker reads these from the class, unless the payload has them.
READ_BY_WORKERS = ("tries", "timeout", "backoff", "keep_for", "delete_when_missing_models")
_PARSERS: dict[str, Callable[[Any], Any]] = {
    **{name: parse for name, parse in PARSERS.items() if name not in _FIXED},
    "backoff": backoff_steps,
    "delay": duration_or_moment,
    "retry_until": duration_or_moment,
    "fair_key": lambda key: key,
}
_NONE: Mapping[str, Any] = MappingProxyType({})


def parse_overrides(given: Mapping[str, Any]) -> dict[str, Any]:
    """A value of None overrides nothing."""
    if unknown := given.keys() - _PARSERS.keys():
        raise DispatchError(
            f"using() cannot set {min(unknown)!r}. It takes {', '.join(sorted(_PARSERS))}."
        )
    return {
        name: checked(DispatchError, f"The {name}", _PARSERS[name], value)
        for name, value in given.items()
        if value is not None
    }


def overrides_of(job: object) -> Mapping[str, Any]:
    found: Mapping[str, Any] = job.__dict__.get(OVERRIDES, _NONE)
    return found


def with_overrides(job: T, overrides: Mapping[str, Any]) -> T:
    """A copy of a job that has just these overrides."""
    job = copy.copy(job)
    job.__dict__[OVERRIDES] = overrides
    return job


def options_of(job: object) -> Options:
    return spec_of(type(job)).options.overridden_by(overrides_of(job))
