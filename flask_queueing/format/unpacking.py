"""From the JSON that `packing` has made, back to arguments with their types."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import msgspec

from ..errors import MissingModel, UnknownJob
from ..support.conversions import conversions_by_name, is_pydantic_model
from . import pydantic_models
from .mappings import build_mapping
from .scalars import READERS
from .shapes import ModelRef, Models, Types, build

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NESTED = frozenset([list, dict])  # JSON's other values need no unpacking.


class Unpacker:
    """The reverse of `Packer`. Models are loaded from the current session."""

    __slots__ = ("_database", "_lenient", "_loaded", "_types")

    def __init__(self, types: Types, database: Models | None, *, lenient: bool = False) -> None:
        """With `lenient`, a deleted model reads as None."""
        self._types = types
        self._database = database
        self._lenient = lenient
        self._loaded: dict[ModelRef, object] | None = None

    def load_together(self, packed: dict[str, Any]) -> None:
        """Load all the models in these fields now, rather than each when it is unpacked."""
        if self._database is not None:
            self._loaded = self._database.load_many(self.models_in(packed))

    def models_in(self, packed: Any) -> Iterator[ModelRef]:
        """The models that packed values name, at any depth. This loads none of them."""
        unread = [packed]
        while unread:
            value = unread.pop()
            if type(value) is list:
                unread += reversed(value)
            elif type(value) is dict:
                match value.get("$"):
                    case ["model", [name, key]]:
                        yield self._class_called(name), tuple(self._unpack(key))
                    case _:
                        unread += reversed(value.values())

    def unpack_fields(self, packed: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._unpack(value) if type(value) in _NESTED else value
            for name, value in packed.items()
        }

    def _unpack(self, value: Any) -> Any:
        if type(value) is list:
            return [self._unpack(item) if type(item) in _NESTED else item for item in value]
        if type(value) is not dict:
            return value
        if "$" not in value:
            return self.unpack_fields(value)
        tag, data = value["$"]
        if tag in READERS:
            return READERS[tag](data)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self._unpack(data))
        if tag == "dict":
            return dict(self._unpack(data))
        if tag == "mapping":
            return build_mapping(*self._unpack(data))
        if tag == "registered":
            return self._decode_registered(*self._unpack(data))
        if tag == "pydantic":
            return self._build_pydantic_model(*self._unpack(data))
        if tag not in ("model", "enum", "object"):
            raise UnknownJob("The payload holds a new kind of value. Upgrade flask-queueing.")
        cls, content = self._class_called(data[0]), self._unpack(data[1])
        if tag == "model":
            return self._load(cls, tuple(content))
        return cls(content) if issubclass(cls, Enum) else build(cls, content)

    def _decode_registered(self, name: str, data: Any) -> Any:
        if name not in conversions_by_name:
            raise UnknownJob(f"The payload holds a {name}. Call register_type() at start-up.")
        return conversions_by_name[name].decode(data)

    def _build_pydantic_model(
        self, name: str, fields: dict[str, Any], dumped: dict[str, Any], state: dict[str, Any]
    ) -> Any:
        if not is_pydantic_model(cls := self._class_called(name)):
            raise UnknownJob(f"The payload holds a {name}, which is no pydantic model here.")
        for field, data in dumped.items():
            fields[field] = pydantic_models.load_field(cls, field, data)
        return pydantic_models.build_model(cls, fields, state)

    def _class_called(self, name: str) -> type:
        if (cls := self._types.find(name, self._database)) is None:
            raise UnknownJob(f"The payload holds a {name}, which this code does not know.")
        return cls

    def _load(self, cls: type, key: tuple[Any, ...]) -> object:
        assert self._database is not None
        if self._loaded is None:
            model = self._database.load(cls, key)
        else:
            model = self._loaded.get((cls, key))
        if model is None and not self._lenient:
            raise MissingModel(
                f"The job's {cls.__name__} no longer exists, or one of the app's query filters, "
                "such as for soft deletes or tenants, hides it from the worker. "
                "Set delete_when_missing_models = True to drop such jobs quietly."
            )
        return model


decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
