"""Arguments to JSON and back, with their types intact.

JSON's own types travel as they are. Any other value becomes `{"$": [tag, data]}`. A payload can
name a class only among the app's models and the types in the job's own annotations.
"""

import base64
import math
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import InstanceState
from werkzeug.local import LocalProxy

from ..errors import DispatchError, MissingModel, UnknownJob
from ..support.naming import class_name
from .shapes import Models, Types, build, field_names, refuse_strays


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


class Packer:
    """Takes a snapshot of some values. A new model's key is filled in by `finish`."""

    __slots__ = ("_database", "_types", "models", "typed")

    def __init__(self, types: Types, database: Models | None) -> None:
        self._types = types
        self._database = database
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
            return self._pack(value._get_current_object())  # noqa: SLF001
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
        if (names := field_names(kind)) is not None:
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
        if self._types.find(name, self._database) is not kind:
            raise ValueError(f"no annotation names {kind.__name__}, so a worker would not know it")
        return name

    def _key(self, state: InstanceState[Any]) -> list[Any]:
        name = state.class_.__name__
        if self._database is None:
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

    __slots__ = ("_database", "_lenient", "_types")

    def __init__(self, types: Types, database: Models | None, *, lenient: bool = False) -> None:
        """With `lenient`, a deleted model reads as None."""
        self._types = types
        self._database = database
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
        if (cls := self._types.find(data[0], self._database)) is None:
            raise UnknownJob(f"The payload holds a {data[0]}, which this code does not know.")
        content = self._unpack(data[1])
        if tag == "model":
            return self._load(cls, tuple(content))
        return cls(content) if issubclass(cls, Enum) else build(cls, content)

    def _load(self, cls: type, key: tuple[Any, ...]) -> object:
        assert self._database is not None
        model = self._database.load(cls, key)
        if model is None and not self._lenient:
            raise MissingModel(
                f"The job's {cls.__name__} no longer exists. "
                "Set delete_when_missing_models = True to drop such jobs quietly."
            )
        return model


decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
