"""What every dispatch of one job class has in common. It is worked out at the first of them."""

from collections.abc import Mapping
from typing import Any

from ..format.shapes import OVERRIDES
from ..jobs.base import Queueable
from ..jobs.options import Defaults
from ..jobs.spec import Spec, spec_of

STOCK_TIMEOUT = Defaults().timeout  # for a stock `rq worker`, which has no flags of ours


class Recipe:
    """A job's options, and which parts of a payload they call for."""

    def __init__(self, spec: Spec, overrides: Mapping[str, Any]) -> None:
        self.spec = spec
        self.overrides = overrides  # from `using()`
        self.options = options = spec.options.overridden_by(overrides)
        self.timeout: float = options.timeout or STOCK_TIMEOUT
        self.is_unique = bool(spec.has_unique_id or options.unique or options.debounce)
        has_later_options = options.priority is not None or options.expires is not None
        self.may_have_extras = bool(overrides or spec.has_fair_key or has_later_options)
        is_timed = options.delay or options.retry_until is not None
        # Its options name a queue and a timeout, and ask nothing else of a dispatch.
        self.is_plain = not (
            self.is_unique
            or self.may_have_extras
            or is_timed
            or options.encrypted
            or spec.option_methods
        )


_by_class: dict[type, Recipe] = {}


def recipe_of(job: Queueable) -> Recipe:
    """A copy that `using()` has made gets a recipe of its own."""
    cls = type(job)
    if OVERRIDES in job.__dict__:
        return Recipe(spec_of(cls), job.__dict__[OVERRIDES])
    if cls not in _by_class:
        _by_class[cls] = Recipe(spec_of(cls), {})
    return _by_class[cls]
