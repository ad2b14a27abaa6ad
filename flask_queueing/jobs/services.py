"""Services: what `handle` asks for by annotation."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ..errors import DefinitionError
from ..support.annotations import resolve_annotation, signature_of


class Needs:
    """The parameters of a handler that the worker has to supply."""

    def __init__(self, handler: Callable[..., Any], skip: int) -> None:
        self._handler = handler
        self._parameters = [
            parameter
            for parameter in list(signature_of(handler).parameters.values())[skip:]
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        for parameter in self._parameters:
            if parameter.annotation is parameter.empty and parameter.default is parameter.empty:
                raise DefinitionError(
                    f"{handler.__qualname__}() has a parameter {parameter.name!r} with no "
                    "annotation. Name a service's class there; arguments go in the class body."
                )

    @cached_property
    def resolved(self) -> list[tuple[str, Any, bool]]:
        """Each parameter's name, its class, and whether it has a default."""
        try:
            return [
                (p.name, resolve_annotation(p.annotation, self._handler), p.default is not p.empty)
                for p in self._parameters
            ]
        except NameError as error:
            raise DefinitionError(
                f"{self._handler.__qualname__}() asks for a service that cannot be found "
                f"({error}). Import it outside `if TYPE_CHECKING`."
            ) from None


class Services:
    """One instance of each service per app and process, built on first use."""

    def __init__(self, factories: dict[Any, Callable[[], Any]]) -> None:
        self._factories = factories
        self._built: dict[Any, tuple[Callable[[], Any], Any]] = {}
        self._lock = threading.RLock()

    def supply(self, needs: Needs) -> dict[str, Any]:
        return {
            name: self._get(kind)
            for name, kind, optional in needs.resolved
            if not optional or kind in self._factories
        }

    def _get(self, kind: Any) -> Any:
        factory = self._factories.get(kind, kind)
        with self._lock:
            # Comparing factories lets a test provide a stand-in after the real one was built.
            if kind not in self._built or self._built[kind][0] is not factory:
                if kind not in self._factories:
                    _refuse_non_service(kind)
                self._built[kind] = factory, factory()
            return self._built[kind][1]


def _refuse_non_service(kind: Any) -> None:
    """`handle(self, order: Order)` must not get a blank order, nor `count: int` a zero."""
    if not isinstance(kind, type) or kind.__module__ == "builtins" or sa.inspect(kind, False):
        raise DefinitionError(
            f"handle() asks for {getattr(kind, '__name__', kind)}, which is not a service. "
            "Arguments go in the class body; for a service, call queue.provide()."
        )
