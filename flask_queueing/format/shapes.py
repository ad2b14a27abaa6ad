"""The app's own classes in a payload: which of them it may name, and how they are rebuilt."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.orm import Mapper

from ..errors import UnknownJob
from ..support.naming import class_name, resolve_annotation


class Models(Protocol):
    """The app's database, as far as payloads need it."""

    def mappers(self) -> Iterable[Mapper[Any]]: ...

    def load(self, cls: type, key: tuple[Any, ...]) -> object | None: ...


def field_names(cls: type) -> Iterable[str] | None:
    """The fields of a dataclass, a msgspec Struct or a named tuple."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    return getattr(cls, "__struct_fields__", None)


def refuse_strays(record: object, fields: Iterable[str]) -> None:
    """Only fields travel, so any other attribute would be missing on the other side."""
    cls = type(record)
    for name in getattr(record, "__dict__", {}).keys() - fields - {"__orig_class__"}:
        if not isinstance(getattr(cls, name, None), cached_property):
            raise ValueError(
                f"{cls.__name__}.{name} is set on the instance but is not an argument, so a worker "
                "would not see it. Annotate it in the class or, for an option, set it there"
            )


def _annotations_of(owner: type | Callable[..., Any]) -> Iterator[object]:
    for source in owner.__mro__ if isinstance(owner, type) else [owner]:
        for annotation in inspect.get_annotations(source).values():
            try:
                yield resolve_annotation(annotation, source)
            except (NameError, AttributeError, TypeError):
                continue  # Imported for type checkers alone. A model needs no annotation.


class Types:
    """The classes that one job's payload may name."""

    def __init__(self, annotations: Callable[[], Iterable[object]]) -> None:
        self._annotations = annotations
        self._known: dict[str, type] = {}

    @classmethod
    def of(cls, owner: type | Callable[..., Any]) -> "Types":
        return cls(lambda: _annotations_of(owner))

    def find(self, name: str, models: Models | None) -> type | None:
        if name not in self._known:
            seen: set[type] = set()
            for annotation in self._annotations():
                self._collect(annotation, seen)
            for mapper in models.mappers() if models else ():
                seen.add(mapper.class_)
                for column in mapper.primary_key:
                    self._collect(getattr(column.type, "enum_class", None), seen)
            self._known = {class_name(cls): cls for cls in seen}
            # A class that has moved to another module is still the same class.
            moved = [cls for cls in seen if cls.__qualname__ == name.partition(":")[2]]
            if len(moved) == 1:
                self._known.setdefault(name, moved[0])
        return self._known.get(name)

    def _collect(self, annotation: object, seen: set[type]) -> None:
        origin, inner = typing.get_origin(annotation), list(typing.get_args(annotation))
        if origin is typing.ClassVar:
            return
        if origin is not None:
            inner.append(origin)
        elif sys.version_info >= (3, 12) and isinstance(annotation, typing.TypeAliasType):
            inner = [annotation.__value__]
        elif isinstance(annotation, typing.NewType):
            inner = [annotation.__supertype__]
        elif not isinstance(annotation, type):
            inner = [type(annotation)] if isinstance(annotation, Enum) else []  # in a Literal
        elif annotation in seen:
            return
        elif issubclass(annotation, Enum) or sa.inspect(annotation, raiseerr=False):
            seen.add(annotation)
            inner = [*annotation.__subclasses__()]
        elif field_names(annotation) is not None or typing.is_typeddict(annotation):
            seen.add(annotation)
            inner = [*_annotations_of(annotation), *annotation.__subclasses__()]
        for item in inner:
            self._collect(item, seen)


NO_TYPES = Types(tuple)


def build(cls: type, fields: dict[str, Any]) -> Any:
    """Rebuild a record as it was, without running a `__post_init__` on it a second time."""
    if not dataclasses.is_dataclass(cls):
        return cls(**fields)
    instance = object.__new__(cls)
    expected = dataclasses.fields(cls)
    for field in expected:
        if field.name in fields:
            value = fields[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise UnknownJob(f"The payload has no {cls.__name__}.{field.name}. Give it a default.")
        object.__setattr__(instance, field.name, value)
    if extra := fields.keys() - {field.name for field in expected}:
        raise UnknownJob(f"The payload has {', '.join(sorted(extra))}; {cls.__name__} does not.")
    return instance
