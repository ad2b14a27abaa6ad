"""Where a class keeps the arguments that travel in its payload."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from ..errors import DefinitionError, DispatchError
from ..format.shapes import Types, build, refuse_strays
from ..support.annotations import annotations_of
from .options import FIRST_OPTION_NAMES


class Arguments(Protocol):
    """A `Job` has fields, a `@job` function has parameters, and a listener has its event."""

    types: Types  # the classes that the payload may name
    handler: Callable[..., Any]  # the function that the user wrote
    takes_event: bool  # `handle` and the hooks get the event as their first parameter.

    def read(self, job: Any) -> dict[str, Any]:
        """The arguments of an instance, by name."""

    def build(self, cls: type, values: dict[str, Any]) -> Any:
        """An instance that has these arguments."""


class Fields:
    """The arguments of a `Job` are its dataclass fields."""

    takes_event = False

    def __init__(self, cls: Any) -> None:
        self.types = Types.of(cls)
        self.handler = cls.handle if hasattr(cls, "handle") else cls.handle_many.__func__
        self._names = dict.fromkeys(field.name for field in dataclasses.fields(cls)).keys()

    def read(self, job: Any) -> dict[str, Any]:
        attributes: dict[str, Any] = job.__dict__
        if attributes.keys() == self._names:
            return attributes
        try:
            refuse_strays(job, self._names)
        except ValueError as error:
            raise DispatchError(f"{error}.") from None
        return {name: getattr(job, name) for name in self._names}

    def build(self, cls: type, values: dict[str, Any]) -> Any:
        if values.keys() != self._names:
            return build(cls, values)
        job: object = object.__new__(cls)
        job.__dict__ = values
        return job


def declare_arguments(cls: type, reserved: Iterable[str]) -> None:
    """Make a class a dataclass, unless an argument would hide one of `reserved`."""
    for name, annotation in annotations_of(cls).items():
        if name in reserved and "ClassVar" not in str(annotation):
            fix = "Rename it."
            if name in FIRST_OPTION_NAMES:
                fix = f"Rename it, or drop the annotation to set the option: {name} = ..."
            raise DefinitionError(f"{cls.__name__} cannot have an argument called {name!r}. {fix}")
    if vars(cls).get("__slots__"):
        raise DefinitionError(f"{cls.__name__} cannot have slots. It needs no @dataclass.")
    factories = {k: v for k, v in vars(cls).items() if isinstance(v, dataclasses.Field)}
    try:
        dataclasses.dataclass(cls)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__} has a wrong argument: {error}.") from None
    for name in factories.keys() - vars(cls).keys():
        setattr(cls, name, factories[name])  # A @dataclass, added out of habit, needs them again.
