"""Pydantic's models in a payload. Nothing here imports pydantic before a model turns up.

A model travels field by field, like a dataclass, and is not validated a second time. A plain
`model_dump()` would lose its excluded fields and the types in a union, and would mask its secrets.
Pydantic itself converts the fields whose types only it knows, such as a URL or an IP address.
"""

from collections.abc import Set as AbstractSet
from functools import lru_cache
from typing import Any

import msgspec

from ..errors import UnknownJob


def fields_of(model: Any) -> dict[str, Any]:
    """Its declared fields, without what a `cached_property` has put beside them."""
    cls: type = type(model)
    values: dict[str, Any] = vars(model)
    try:
        return {name: values[name] for name in _declared(cls)}
    except KeyError as missing:
        raise ValueError(f"its {cls.__name__} has no value for {missing}") from None


def other_state_of(model: Any) -> dict[str, Any]:
    """What a model holds besides its fields. Empty parts are left out."""
    cls: type = type(model)
    state: dict[str, Any] = {}
    if unset := _declared(cls).keys() - model.__pydantic_fields_set__:
        state["unset"] = sorted(unset)
    if extra := model.__pydantic_extra__:
        state["extra"] = extra
    if private := getattr(model, "__pydantic_private__", None):
        state["private"] = private
    return state


def annotations_of_fields(cls: Any) -> list[object]:
    """In a generic model, these have the type variables filled in."""
    return [field.annotation for field in cls.model_fields.values()]


def generic_origin(cls: Any) -> type | None:
    """`Page` for `Page[Order]`. A value that is made as `Page(...)` has that class."""
    origin: type | None = cls.__pydantic_generic_metadata__["origin"]
    return origin


def dump_field(cls: type, name: str, value: object) -> list[Any] | None:
    """Pydantic's JSON for a field's value, in a list. None if it would not bring the value back."""
    try:
        adapter = _adapter(cls, name)
        dumped: list[Any] = adapter.dump_python([value], mode="json", warnings="error")
        loaded = load_field(cls, name, dumped)
    except Exception:  # The field's own validators and serializers may raise anything.
        return None
    if isinstance(value, AbstractSet):
        dumped[0].sort(key=repr)  # Equal sets must give equal payloads.
    return dumped if type(loaded) is type(value) and loaded == value else None


def load_field(cls: Any, name: str, dumped: list[Any]) -> Any:
    if name not in _declared(cls):
        raise UnknownJob(f"The payload has {name}; {cls.__name__} does not.")
    return _adapter(cls, name).validate_json(msgspec.json.encode(dumped))[0]


def build_model(cls: Any, fields: dict[str, Any], state: dict[str, Any]) -> Any:
    """Rebuild a model as pydantic does for a copy. A field that is new gets its default."""
    declared, extra = _declared(cls), state.get("extra", {})
    if unknown := fields.keys() - declared.keys():
        raise UnknownJob(f"The payload has {', '.join(sorted(unknown))}; {cls.__name__} does not.")
    were_set = (fields.keys() | extra.keys()) - set(state.get("unset", ()))
    values: dict[str, Any] = {}
    for name, field in declared.items():
        if name in fields:
            values[name] = fields[name]
        elif field.is_required():
            raise UnknownJob(f"The payload has no {cls.__name__}.{name}. Give it a default.")
        else:
            values[name] = field.get_default(call_default_factory=True, validated_data=values)
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": values,
            "__pydantic_fields_set__": were_set,
            "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": _private_attributes(cls, state.get("private", {})),
        }
    )
    return model


def _private_attributes(cls: Any, stored: dict[str, Any]) -> dict[str, Any] | None:
    if not cls.__private_attributes__:
        return None
    from pydantic_core import PydanticUndefined

    values = dict(stored)
    for name, attribute in cls.__private_attributes__.items():
        if name not in values and (default := attribute.get_default()) is not PydanticUndefined:
            values[name] = default
    return values


@lru_cache(maxsize=1024)
def _declared(cls: Any) -> dict[str, Any]:
    """`model_fields` is a property that does some work each time that it is read."""
    return dict(cls.model_fields)


@lru_cache(maxsize=1024)
def _adapter(cls: Any, name: str) -> Any:
    from pydantic import TypeAdapter

    # Pydantic takes a config only for a type that has none of its own, hence the list.
    annotation = cls.model_fields[name].rebuild_annotation()
    return TypeAdapter(list[annotation], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]
