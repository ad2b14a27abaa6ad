"""The text of a key: the same for equal keys in every process, and different for others.

For a plain value it is Python's own text, because stores hold digests that were made from that.
"""

import dataclasses
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from datetime import date, time, timedelta
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Session
from werkzeug.datastructures import MultiDict

from .annotations import field_names
from .conversions import conversions_by_class, is_pydantic_model, unwrapper_of
from .naming import module_name

_PLAIN = (
    *(str, int, bytes, type(None), Number, UUID, Enum, date, time, timedelta, PurePath),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)


class UnflushedModel(Exception):
    """A key holds a new model, which has no identity until its session is flushed."""

    def __init__(self, session: Session) -> None:
        self.session = session


def key_text(key: Any) -> str:
    """Raises `ValueError` for an object that has neither an identity nor a plain value."""
    if type(key) is str:
        return key
    key = _unwrapped(key)
    return str(key) if isinstance(key, _PLAIN) else _text(key)


def _unwrapped(value: Any) -> Any:
    kind: type = type(value)
    unwrap = unwrapper_of(kind)
    return value if unwrap is None else _unwrapped(unwrap(value))


def _text(value: Any) -> str:
    value = _unwrapped(value)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, type):
        return f"<class '{module_name(value.__module__)}.{value.__qualname__}'>"
    if isinstance(state := sa.inspect(value, raiseerr=False), InstanceState):
        return _model_text(state)
    if (names := _compared_fields(type(value))) is not None:
        fields = ", ".join(f"{name}={_text(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({fields})"
    if isinstance(value, tuple | sa.Row):
        items = ", ".join(map(_text, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, AbstractSet):
        return "{" + ", ".join(sorted(map(_text, value))) + "}" if value else "set()"
    if isinstance(value, MultiDict):  # Its `items()` has only the first value of each key.
        return _text(dict(value.lists()))
    if isinstance(value, Mapping):
        pairs = sorted(f"{_text(key)}: {_text(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    kind: type = type(value)
    if conversion := conversions_by_class.get(kind):
        return f"{conversion.name}({_text(conversion.encode(value))})"
    if is_pydantic_model(kind):
        return f"{kind.__name__}({_text(dict(value))})"
    raise ValueError(
        f"a {type(value).__name__} cannot be a key, because its text may not tell it from others. "
        "Use text, a number, a model, or a tuple or a dataclass of those"
    )


def _compared_fields(cls: type) -> list[str] | None:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.compare]
    names = field_names(cls)
    return None if names is None else list(names)


def _model_text(state: InstanceState[Any]) -> str:
    """A model goes by its table and its primary key, which outlast a renaming of its class."""
    if state.key is None:
        if state.session is not None:
            raise UnflushedModel(state.session)
        name = state.class_.__name__
        raise ValueError(f"the {name} in a key is not in the session. Call db.session.add() first")
    base_class, primary_key, _ = state.key
    table = sa.inspect(base_class).local_table
    if isinstance(table, sa.Table):
        place = (table.metadata.info.get("bind_key"), table.fullname)
        return f"<row {_text(primary_key)} of {place}>"
    return f"<row {_text(primary_key)} of {_text(base_class)}>"
