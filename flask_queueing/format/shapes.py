"""The app's own classes in a payload: which of them it may name, and how they are rebuilt."""

import dataclasses
import sys
import typing
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Mapper

from ..errors import UnknownJob
from ..support.annotations import field_names, resolvable_annotations
from ..support.conversions import is_pydantic_model
from ..support.naming import class_name, find_imported, package_of
from .pydantic_models import annotations_of_fields, generic_origin

OVERRIDES = "_overrides"  # the attribute in which a job keeps the options of its `using()`
_NO_STRAYS = ("__orig_class__", OVERRIDES)
Key = tuple[Any, ...]  # a model's primary key
ModelRef = tuple[type, Key]


class Models(Protocol):
    """The app's database, as far as payloads need it."""

    def mappers(self) -> Iterable[Mapper[Any]]: ...

    def is_in_other_database(self, state: InstanceState[Any]) -> bool: ...

    def load(self, cls: type, key: Key) -> object | None: ...

    def load_many(self, wanted: Iterable[ModelRef]) -> dict[ModelRef, object]: ...


def refuse_strays(record: object, fields: Iterable[str]) -> None:
    """Only fields travel, so any other attribute would be missing on the other side."""
    cls = type(record)
    for name in getattr(record, "__dict__", {}).keys() - fields:
        if name not in _NO_STRAYS and not isinstance(getattr(cls, name, None), cached_property):
            raise ValueError(
                f"{cls.__name__}.{name} is set on the instance but is not an argument, so a worker "
                "would not see it. Annotate it in the class or, for an option, set it there"
            )


class Types:
    """The classes that one job's payload may name: those in its annotations, and any model.

    Of two classes with the same name, every process picks the same one.
    """

    def __init__(
        self, annotations: Callable[[], Iterable[object]], packages: Collection[str] = ()
    ) -> None:
        """An imported class of one of the `packages` needs no annotation."""
        self._annotations = annotations
        self._packages = packages
        self._known: dict[str, type] = {}
        self._unannotated: list[type] = []  # such as the models of other registries

    @classmethod
    def of(cls, owner: type | Callable[..., Any]) -> "Types":
        return cls(lambda: resolvable_annotations(owner))

    def find(self, name: str, models: Models | None) -> type | None:
        if name not in self._known:
            self.look_again(name, models)
        return self._known.get(name)

    def look_again(self, name: str, models: Models | None) -> None:
        """Take in the classes that have been defined since the last search."""
        imported = find_imported(name)
        if isinstance(imported, type) and (
            _is_model(imported) or package_of(imported.__module__) in self._packages
        ):
            self._unannotated = list(dict.fromkeys([*self._unannotated, imported]))
        own_models = [mapper.class_ for mapper in models.mappers()] if models else []
        seen: dict[type, None] = {}  # in the order in which they were found
        for annotation in [*self._annotations(), *own_models, *self._unannotated]:
            self._collect(annotation, seen)
        known = {class_name(cls): cls for cls in reversed(seen)}  # The first of a name wins.
        # A class that has moved to another module is still the same class.
        moved = [cls for cls in seen if cls.__qualname__ == name.partition(":")[2]]
        if len(moved) == 1:
            known.setdefault(name, moved[0])
        self._known = known

    def _collect(self, annotation: object, seen: dict[type, None]) -> None:
        origin, inner = typing.get_origin(annotation), list(typing.get_args(annotation))
        if origin is typing.ClassVar:
            return
        if origin is not None:
            inner.append(origin)
        elif sys.version_info >= (3, 12) and isinstance(annotation, typing.TypeAliasType):
            with suppress(NameError):  # It names something that only a type checker imports.
                inner = [annotation.__value__]
        elif isinstance(annotation, typing.NewType):
            inner = [annotation.__supertype__]
        elif not isinstance(annotation, type):
            inner = [type(annotation)] if isinstance(annotation, Enum) else []  # in a Literal
        elif annotation in seen:
            return
        elif issubclass(annotation, Enum):
            seen[annotation] = None
            inner = _newest_subclasses(annotation)
        elif _is_model(annotation):
            seen[annotation] = None
            key_types = [column.type for column in sa.inspect(annotation).primary_key]
            enums = [getattr(key_type, "enum_class", None) for key_type in key_types]
            inner = [*enums, *_newest_subclasses(annotation)]
        elif is_pydantic_model(annotation):
            seen[annotation] = None
            inner = [*annotations_of_fields(annotation), *_newest_subclasses(annotation)]
            inner.append(generic_origin(annotation))
        elif field_names(annotation) is not None or typing.is_typeddict(annotation):
            seen[annotation] = None
            inner = [*resolvable_annotations(annotation), *_newest_subclasses(annotation)]
        for item in inner:
            self._collect(item, seen)


NO_TYPES = Types(tuple)


def _is_model(cls: type) -> bool:
    return isinstance(sa.inspect(cls, raiseerr=False), Mapper)


def _newest_subclasses(cls: type) -> list[Any]:
    """The newest come first, so that a class that was defined again hides its old version."""
    return cls.__subclasses__()[::-1]


def build(cls: type, fields: dict[str, Any]) -> Any:
    """Rebuild a record as it was, without running a `__post_init__` on it a second time."""
    if (expected := _dataclass_fields(cls)) is None:
        return cls(**fields)
    instance: object = object.__new__(cls)
    for field in expected.values():
        if field.name in fields:
            value = fields[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise UnknownJob(f"The payload has no {cls.__name__}.{field.name}. Give it a default.")
        object.__setattr__(instance, field.name, value)
    if extra := fields.keys() - expected.keys():
        raise UnknownJob(f"The payload has {', '.join(sorted(extra))}; {cls.__name__} does not.")
    return instance


@lru_cache(maxsize=1024)
def _dataclass_fields(cls: type) -> dict[str, dataclasses.Field[Any]] | None:
    if not dataclasses.is_dataclass(cls):
        return None
    return {field.name: field for field in dataclasses.fields(cls)}
