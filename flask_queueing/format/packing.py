"""Arguments to JSON, with their types intact. `unpacking` is the way back.

JSON's own types travel as they are. Any other value becomes `{"$": [tag, data]}`. A payload can
name a class only among the imported models, the registered types, and the types in the job's own
annotations.
"""

import math
from collections.abc import Callable, Container, Iterable
from enum import Enum
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Session
from sqlalchemy.orm.attributes import instance_state

from ..errors import DispatchError
from ..support.annotations import field_names
from ..support.conversions import (
    conversions_by_class,
    is_pydantic_model,
    unwrapper_of,
)
from ..support.naming import class_name
from . import pydantic_models
from .mappings import MAPPINGS, comparable_form, split_mapping
from .scalars import SCALARS
from .shapes import Models, Types, refuse_strays

_LATER_TAGS = frozenset(["markup", "mapping", "pydantic", "registered"])  # unknown to 0.1.0
_MODELS_NAMED = 20

_Way = Callable[["Packer", Any], list[Any]]  # gives a value's tag and its data


class Packer:
    """Takes a snapshot of some values. A new model's key is filled in by `finish`."""

    __slots__ = (
        "_allow_deleted", "_database", "_types", "_ways", "has_later_tags", "models", "typed",
    )  # fmt: skip

    def __init__(
        self, types: Types, database: Models | None, *, allow_deleted: bool = False
    ) -> None:
        """With `allow_deleted`, a deleted model is not refused, and will be read as missing."""
        self._types = types
        self._database = database
        self._allow_deleted = allow_deleted
        self._ways: dict[type, _Way] = {}  # A long list mostly holds values of one class.
        self.typed = False
        self.has_later_tags = False  # Workers of 0.1.0 have to leave the payload to newer ones.
        self.models: list[tuple[InstanceState[Any], list[Any]]] = []

    def pack_fields(self, owner: str, values: dict[str, Any]) -> dict[str, Any]:
        packed = {}
        for name, value in values.items():
            try:
                packed[name] = self._pack(value)
            except RecursionError:
                raise DispatchError(f"{owner}.{name} contains itself, or nests too deep.") from None
            except ValueError as error:
                raise _refusal(owner, name, error) from None
        return packed

    def encode(self, owner: str, values: dict[str, Any]) -> bytes:
        """All in one step, for values whose models are saved already."""
        packed = self.pack_fields(owner, values)
        self.finish(owner)
        return msgspec.json.encode(packed)

    @property
    def awaits_keys(self) -> bool:
        return any(state.identity is None for state, _ in self.models)

    def check_deleted(self, owner: str) -> bool:
        """Deal with the models that have been deleted, and say whether there are any.

        A deleted model's key must not be stored, because the database may give it to a new row.
        """
        deleted = self._deleted_models()
        for state, key in deleted:
            if not self._allow_deleted:
                raise DispatchError(
                    f"{owner} cannot be queued: its {state.class_.__name__} has been deleted, so "
                    "a worker could not load it. Pass the values that the job needs instead."
                )
            key[:] = [None] * len(state.mapper.primary_key)
        return bool(deleted)

    def _deleted_models(self) -> list[tuple[InstanceState[Any], list[Any]]]:
        deleted = []
        marked: dict[Session | None, Container[object]] = {None: ()}  # deletes not yet flushed
        for state, key in self.models:
            session = state.session
            if session is not None and session not in marked:
                marked[session] = session.deleted  # This makes a copy, so it is read only once.
            if state.was_deleted or state.object in marked[session]:
                deleted.append((state, key))
        return deleted

    def finish(self, owner: str) -> list[str]:
        """Fill in the models' keys, and return the first few as people name them: `Order:42`."""
        self.check_deleted(owner)
        names: list[str] = []
        for state, key in self.models:
            name, identity = state.class_.__name__, state.identity
            if identity is None:
                raise DispatchError(f"A job's {name} left the session before it was saved.")
            if not key:
                key.extend(map(self._pack, identity))
            if len(names) < _MODELS_NAMED:
                names.append(f"{name}:{','.join(map(str, identity))}")
        return names

    def _pack(self, value: Any) -> Any:
        kind: type = type(value)
        if kind is str:
            if not value.isascii():
                _check_text(value)
            return value
        if (
            (kind is int and -(2**63) <= value < 2**63)
            or value is None
            or kind is bool
            or (kind is float and math.isfinite(value))
        ):
            return value
        if kind is list:
            return [self._pack(item) for item in value]
        if kind is dict and _has_plain_keys(value):
            return {key: self._pack(item) for key, item in value.items()}
        if kind not in self._ways:
            if kind not in conversions_by_class and (unwrap := unwrapper_of(kind)):
                return self._pack(unwrap(value))
            self._ways[kind] = self._way_for(kind)
        tagged = self._ways[kind](self, value)
        self.typed = True
        if tagged[0] in _LATER_TAGS:
            self.has_later_tags = True
        return {"$": tagged}

    def _way_for(self, kind: type) -> _Way:
        """How to pack the values of a class that JSON lacks."""
        if kind in conversions_by_class:
            return Packer._tag_registered
        if kind in SCALARS:
            return Packer._tag_scalar
        if kind is dict:
            return Packer._tag_dict
        if kind in (tuple, set, frozenset):
            return Packer._tag_collection
        if kind in MAPPINGS:
            return Packer._tag_mapping
        if issubclass(kind, Enum):
            return partial(Packer._tag_enum, name=self._name(kind))
        if sa.inspect(kind, raiseerr=False):
            return partial(Packer._tag_model, name=self._name(kind))
        if is_pydantic_model(kind):
            return partial(Packer._tag_pydantic_model, name=self._name(kind))
        if (fields := field_names(kind)) is not None:
            return partial(Packer._tag_record, name=self._name(kind), fields=list(fields))
        raise ValueError(
            f"a {kind.__name__} would not arrive as it was sent. Pass plain data, a dataclass "
            "or a model, or tell register_type() how to convert it"
        )

    def _tag_registered(self, value: Any) -> list[Any]:
        conversion = conversions_by_class[type(value)]
        return ["registered", [conversion.name, self._pack(conversion.encode(value))]]

    def _tag_scalar(self, value: Any) -> list[Any]:
        tag, write, _ = SCALARS[type(value)]
        return [tag, self._pack(write(value))]

    def _tag_dict(self, value: Any) -> list[Any]:
        return ["dict", [[self._pack(key), self._pack(item)] for key, item in value.items()]]

    def _tag_collection(self, value: Any) -> list[Any]:
        return [type(value).__name__, self._ordered(value)]

    def _tag_mapping(self, value: Any) -> list[Any]:
        return ["mapping", self._pack(list(split_mapping(value)))]

    def _tag_enum(self, member: Any, name: str) -> list[Any]:
        return ["enum", [name, self._pack(member.value)]]

    def _tag_model(self, model: Any, name: str) -> list[Any]:
        return ["model", [name, self._key(instance_state(model))]]

    def _tag_record(self, record: Any, name: str, fields: list[str]) -> list[Any]:
        refuse_strays(record, fields)
        values = {field: getattr(record, field) for field in fields}
        return ["object", [name, self.pack_fields(type(record).__name__, values)]]

    def _tag_pydantic_model(self, model: Any, name: str) -> list[Any]:
        """Its data is the fields that we pack, those that pydantic has to convert, and the rest."""
        kind = type(model)
        packed: dict[str, Any] = {}
        dumped: dict[str, Any] = {}
        for field, value in pydantic_models.fields_of(model).items():
            try:
                packed[field] = self._pack(value)
            except ValueError as error:
                if (data := pydantic_models.dump_field(kind, field, value)) is None:
                    raise _refusal(kind.__name__, field, error) from None
                dumped[field] = self._pack(data)
        state = self.pack_fields(kind.__name__, pydantic_models.other_state_of(model))
        return ["pydantic", [name, packed, dumped, state]]

    def _ordered(self, items: Iterable[Any]) -> list[Any]:
        """Equal sets must give equal payloads, or they would not count as the same unique job."""
        packed = [self._pack(item) for item in items]
        return packed if isinstance(items, tuple) else sorted(packed, key=repr)

    def _name(self, kind: type) -> str:
        name = class_name(kind)
        if self._types.find(name, self._database) is kind:
            return name
        self._types.look_again(name, self._database)
        known = self._types.find(name, self._database)
        if known is kind:
            return name
        if known is not None and class_name(known) == name:
            raise ValueError(f"two classes are called {name!r}. Give each its own __qualname__")
        raise ValueError(f"no annotation names {kind.__name__}, so a worker would not know it")

    def _key(self, state: InstanceState[Any]) -> list[Any]:
        name = state.class_.__name__
        if self._database is None:
            raise ValueError(
                f"{name} is a model, which needs Queueing(app, db) and cannot be scheduled at "
                "start-up. queue.save_schedule() takes models"
            )
        if state.transient:
            raise ValueError(f"the {name} is not in the session. Call db.session.add() first")
        if self._database.is_in_other_database(state):
            raise ValueError(
                f"the {name} is from another database than the one in which db.session would "
                "look for it. Pass its key, and load it in the job"
            )
        key = [self._pack(part) for part in state.identity or ()]
        self.models.append((state, key))
        return key


def _refusal(owner: str, field: str, error: ValueError) -> DispatchError:
    if isinstance(error, DispatchError):  # from the fields of a dataclass or an event inside
        return DispatchError(f"{owner}.{field} is refused, because {error}")
    return DispatchError(f"{owner}.{field} cannot be queued: {error}.")


def in_fixed_order(packed: Any) -> Any:
    """Packed values with their sets and dicts sorted, so that equal values look the same."""
    if type(packed) is list:
        return [in_fixed_order(item) for item in packed]
    if type(packed) is not dict:
        return packed
    ordered = {name: in_fixed_order(item) for name, item in packed.items()}
    match ordered.get("$"):
        case ["set" | "frozenset" | "dict", list(items)]:
            items.sort(key=repr)
        case ["markup", text]:
            return text
        case ["mapping", [name, pairs]]:
            return comparable_form(name, pairs)
        case ["pydantic", [_, _, _, state]]:
            state.pop("unset", None)  # Pydantic does not compare it either.
    return ordered


def need_no_packing(values: Iterable[Any]) -> bool:
    """A quick test for the commonest arguments. A `Packer` would leave these as they are."""
    for value in values:
        kind = type(value)
        is_small_int = kind is int and -(2**63) <= value < 2**63
        if not (is_small_int or (kind is str and value.isascii()) or kind is bool or value is None):
            return False
    return True


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    """Whether a dict can travel as a JSON object."""
    for key in value:
        if type(key) is not str:
            return False
        if not key.isascii():
            _check_text(key)
    return "$" not in value


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("its text holds a lone surrogate. Pass bytes instead") from None
