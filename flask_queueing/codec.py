"""Arguments to JSON and back, with their types intact.

JSON's own types travel as they are. Any other value becomes `{"$": [tag, data]}`. A payload can
name a class only among the app's models and the types in the job's own annotations.
"""

import base64
import dataclasses
import inspect
import math
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import InstanceState
from werkzeug.local import LocalProxy

from .errors import DispatchError, MissingModel, UnknownJob
from .naming import class_name, resolve_annotation

if TYPE_CHECKING:
    from flask_sqlalchemy import SQLAlchemy


def _write_moment(value: datetime | time) -> list[Any]:
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return [value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
    if isinstance(value, datetime) and value.tzinfo and (offset := value.utcoffset()) is not None:
        value = value.replace(tzinfo=timezone(offset))
    return [value.isoformat(), None, value.fold]


def _read_moment(value: datetime | time, zone: str | None, fold: int) -> datetime | time:
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


_SCALARS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: ("int", hex, lambda data: int(data, 16)),
    float: ("float", repr, float),
    Decimal: ("decimal", str, Decimal),
    UUID: ("uuid", str, UUID),
    type(Path()): ("path", str, Path),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode(), base64.b64decode),
    date: ("date", date.isoformat, date.fromisoformat),
    time: ("time", _write_moment, lambda d: _read_moment(time.fromisoformat(d[0]), *d[1:])),
    datetime: (
        "datetime",
        _write_moment,
        lambda data: _read_moment(datetime.fromisoformat(data[0]), *data[1:]),
    ),
    timedelta: (
        "timedelta",
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda d: timedelta(*d),
    ),
}
_READERS = {tag: read for tag, _, read in _SCALARS.values()}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _field_names(cls: type) -> Iterable[str] | None:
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

    def find(self, name: str, db: "SQLAlchemy | None") -> type | None:
        if name not in self._known:
            seen: set[type] = set()
            for annotation in self._annotations():
                self._collect(annotation, seen)
            for mapper in typing.cast(Any, db.Model).registry.mappers if db else ():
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
        elif _field_names(annotation) is not None or typing.is_typeddict(annotation):
            seen.add(annotation)
            inner = [*_annotations_of(annotation), *annotation.__subclasses__()]
        for item in inner:
            self._collect(item, seen)


class Packer:
    """Takes a snapshot of some values. A new model's key is filled in by `finish`."""

    __slots__ = ("_db", "_types", "models", "typed")

    def __init__(self, types: Types, db: "SQLAlchemy | None") -> None:
        self._types = types
        self._db = db
        self.typed = False
        self.models: list[tuple[InstanceState[Any], list[Any]]] = []

    def pack_fields(self, owner: str, values: dict[str, Any]) -> dict[str, Any]:
        packed = {}
        for name, value in values.items():
            try:
                packed[name] = self._pack(value)
            except RecursionError:
                raise DispatchError(f"{owner}.{name} contains itself, or nests too deep.") from None
            except DispatchError as error:  # from the fields of a dataclass or an event inside
                raise DispatchError(f"{owner}.{name} is refused, because {error}") from None
            except ValueError as error:
                raise DispatchError(f"{owner}.{name} cannot be queued: {error}.") from None
        return packed

    def encode(self, owner: str, values: dict[str, Any]) -> bytes:
        """All in one step, for values whose models are saved already."""
        packed = self.pack_fields(owner, values)
        self.finish()
        return msgspec.json.encode(packed)

    @property
    def awaits_keys(self) -> bool:
        return any(state.identity is None for state, _ in self.models)

    def finish(self) -> list[str]:
        """Fill in the models' keys, and return the models as people name them: `Order:42`."""
        tags = []
        for state, key in self.models:
            name = state.class_.__name__
            if state.identity is None:
                raise DispatchError(f"A job's {name} left the session before it was saved.")
            key[:] = key or map(self._pack, state.identity)
            tags.append(f"{name}:{','.join(map(str, state.identity))}")
        return tags

    def _pack(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if not value.isascii():
                _check_text(value)
            return value
        if (
            value is None
            or kind is bool
            or (kind is int and -(2**63) <= value < 2**63)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if kind is list:
            return [self._pack(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return {self._pack(key): self._pack(item) for key, item in value.items()}
        if kind is LocalProxy:  # such as Flask-Login's current_user
            return self._pack(value._get_current_object())
        self.typed = True
        return {"$": self._tag(kind, value)}

    def _tag(self, kind: type, value: Any) -> list[Any]:
        if kind in _SCALARS:
            tag, write, _ = _SCALARS[kind]
            return [tag, self._pack(write(value))]
        if kind is dict:
            return ["dict", [[self._pack(key), self._pack(item)] for key, item in value.items()]]
        if kind in (tuple, set, frozenset):
            return [kind.__name__, self._ordered(value)]
        if isinstance(value, Enum):
            return ["enum", [self._name(kind), self._pack(value.value)]]
        if sa.inspect(kind, raiseerr=False):
            return ["model", [self._name(kind), self._key(sa.inspect(value))]]
        if (names := _field_names(kind)) is not None:
            refuse_strays(value, names)
            fields = {name: getattr(value, name) for name in names}
            return ["object", [self._name(kind), self.pack_fields(kind.__name__, fields)]]
        raise ValueError(
            f"a {kind.__name__} would not arrive as it was sent. "
            "Pass plain data, a dataclass or a model"
        )

    def _ordered(self, items: Iterable[Any]) -> list[Any]:
        """Equal sets must give equal payloads, or they would not count as the same unique job."""
        packed = [self._pack(item) for item in items]
        return packed if isinstance(items, tuple) else sorted(packed, key=repr)

    def _name(self, kind: type) -> str:
        name = class_name(kind)
        if self._types.find(name, self._db) is not kind:
            raise ValueError(f"no annotation names {kind.__name__}, so a worker would not know it")
        return name

    def _key(self, state: InstanceState[Any]) -> list[Any]:
        name = state.class_.__name__
        if self._db is None:
            raise ValueError(
                f"{name} is a model, which needs Queueing(app, db) and cannot be scheduled"
            )
        if state.transient:
            raise ValueError(f"the {name} is not in the session. Call db.session.add() first")
        key = [self._pack(part) for part in state.identity or ()]
        self.models.append((state, key))
        return key


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("its text holds a lone surrogate. Pass bytes instead") from None


class Unpacker:
    """The reverse of `Packer`. Models are loaded from the current session."""

    __slots__ = ("_db", "_lenient", "_types")

    def __init__(self, types: Types, db: "SQLAlchemy | None", *, lenient: bool = False) -> None:
        """With `lenient`, a deleted model reads as None."""
        self._types = types
        self._db = db
        self._lenient = lenient

    def unpack_fields(self, packed: dict[str, Any]) -> dict[str, Any]:
        return {name: self._unpack(value) for name, value in packed.items()}

    def _unpack(self, value: Any) -> Any:
        if type(value) is list:
            return [self._unpack(item) for item in value]
        if type(value) is not dict:
            return value
        if "$" not in value:
            return self.unpack_fields(value)
        tag, data = value["$"]
        if tag in _READERS:
            return _READERS[tag](data)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self._unpack(data))
        if tag == "dict":
            return dict(self._unpack(data))
        if (cls := self._types.find(data[0], self._db)) is None:
            raise UnknownJob(f"The payload holds a {data[0]}, which this code does not know.")
        content = self._unpack(data[1])
        if tag == "model":
            return self._load(cls, tuple(content))
        return cls(content) if issubclass(cls, Enum) else build(cls, content)

    def _load(self, cls: type, key: tuple[Any, ...]) -> object:
        assert self._db is not None
        model: object = self._db.session.get(cls, key)
        if model is None and not self._lenient:
            raise MissingModel(
                f"The job's {cls.__name__} no longer exists. "
                "Set delete_when_missing_models = True to drop such jobs quietly."
            )
        return model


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


decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
