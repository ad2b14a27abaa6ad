"""Values that travel from the dispatcher into the job: a locale, a request id, a tenant."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from flask import g


@dataclass(frozen=True)
class Carrier:
    """How one value is read at dispatch and put back in the job. None stands for Flask's `g`."""

    capture: Callable[[], Any] | None
    restore: Callable[[Any], Any] | None
    splits_groups: bool = True  # Jobs whose values differ never share a session.


def capture_values(carriers: dict[str, Carrier]) -> dict[str, Any]:
    values = {
        name: carrier.capture() if carrier.capture else g.get(name)
        for name, carrier in carriers.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def restore_values(carriers: dict[str, Carrier], values: dict[str, Any], stack: ExitStack) -> None:
    for name, value in values.items():
        if (carrier := carriers.get(name)) is None:
            continue
        if carrier.restore is None:
            setattr(g, name, value)
        elif isinstance(scope := carrier.restore(value), AbstractContextManager):
            stack.enter_context(scope)
