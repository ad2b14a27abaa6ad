"""Keeping what one job of a bulk group sets in `g`, or in a context variable, from the next."""

import logging
from collections.abc import Mapping
from contextvars import copy_context
from typing import Any, Self

from flask import g

from ..app.runtime import Runtime

log = logging.getLogger("flask_queueing.jobs")

_ABSENT = object()
# Our own context variables, and those of OpenTelemetry and `decimal`.
_NOT_THE_APPS = ("flask_queueing.", "current_context", "decimal_context")


class OwnScope:
    """Goes around one job's turn, which has to run in a copy of the group's context."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._g = _values_in_g()
        self._g_before = self._g.copy()
        self._context_before = copy_context()

    @property
    def has_values(self) -> bool:
        """Whether the job has set any. A column's default or a flush listener may read them."""
        if _set_since(self._g_before, self._g):
            return True
        variables = _set_since(self._context_before, copy_context())
        return any(not variable.name.startswith(_NOT_THE_APPS) for variable in variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Put `g` back as it was."""
        left_behind = _set_since(self._g_before, self._g)
        self._g.clear()
        self._g.update(self._g_before)
        if left_behind:
            self._tear_down(left_behind)

    def _tear_down(self, left_behind: dict[str, Any]) -> None:
        """The app's teardown functions get to close them, in a context without the session."""
        carriers = self._runtime.registered.carriers
        carried = {name: value for name, value in self._g.items() if name in carriers}
        try:
            with self._runtime.app.app_context():
                _values_in_g().update(carried | left_behind)
        except Exception:
            log.exception("A teardown function raised.")


def _values_in_g() -> dict[str, Any]:
    """Changing this dict changes `g`."""
    values: dict[str, Any] = vars(g._get_current_object())  # noqa: SLF001
    return values


def _set_since(before: Mapping[Any, Any], now: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in now.items() if before.get(name, _ABSENT) is not value}
