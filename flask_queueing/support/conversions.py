"""How values of other libraries' classes, and of the app's own, turn into plain data."""

import sys
from collections.abc import Callable, MutableMapping, MutableSequence, MutableSet
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from werkzeug.datastructures import ImmutableList
from werkzeug.local import LocalProxy

from ..errors import DefinitionError
from .naming import class_name

T = TypeVar("T")

_JSON_TYPES = (str, int, float, bool, list, dict, type(None))
_LAZY_STRINGS = {"LazyString", "_LazyString"}  # those of Flask-Babel, its forks and speaklater
_PLAIN_COLLECTIONS = {MutableSequence: list, MutableSet: set, MutableMapping: dict}


class Conversion(NamedTuple):
    """What `register_type` has been told about one class."""

    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


conversions_by_class: dict[type, Conversion] = {}
conversions_by_name: dict[str, Conversion] = {}


def register_type(
    cls: type[T],
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
    *,
    name: str | None = None,
) -> None:
    """Let arguments and results be of this class: `register_type(Fraction, str, Fraction)`.

    `encode` gives anything that can be an argument, and `decode` makes the value from that again.
    Without them, msgspec converts the value, as it can for an attrs class. Payloads call the class
    by its module and its name, unless you give a `name`.
    """
    if not isinstance(cls, type) or cls in _JSON_TYPES:
        raise DefinitionError(f"register_type() takes a class that JSON lacks, and not {cls!r}.")
    if encode is None and decode is None:
        encode, decode = _checked_builtins, partial(msgspec.convert, type=cls)
    if not (callable(encode) and callable(decode)):
        raise DefinitionError(
            f"register_type() needs two functions for {cls.__name__}: one that encodes a value, "
            "and one that decodes it."
        )
    conversion = Conversion(name or class_name(cls), encode, decode)
    for other, taken in conversions_by_class.items():
        if taken.name == conversion.name and class_name(other) != class_name(cls):
            raise DefinitionError(
                f"{cls.__name__} and {other.__name__} are both registered as {name!r}. Rename one."
            )
    conversions_by_class[cls] = conversions_by_name[conversion.name] = conversion


def _checked_builtins(value: object) -> Any:
    try:
        data = msgspec.to_builtins(value)
        if msgspec.convert(data, type(value)) == value:
            return data
    except (TypeError, msgspec.ValidationError):
        pass
    raise ValueError(
        f"msgspec cannot rebuild this {type(value).__name__}. "
        "Give register_type() a function that encodes it, and one that decodes it"
    )


@lru_cache(maxsize=1024)
def unwrapper_of(cls: type) -> Callable[[Any], Any] | None:
    """For a class that only stands in for a plain value: the function that gives that value.

    Such a class ties the value to a request or to a model, so the job gets the plain value.
    """
    names = {base.__name__ for base in cls.__mro__}
    if cls is LocalProxy:  # such as Flask-Login's current_user
        return lambda proxy: proxy._get_current_object()  # noqa: SLF001
    if names & _LAZY_STRINGS:
        return str
    if "LazyProxy" in names and _derives_from_package(cls, "babel"):
        return lambda proxy: proxy.value
    if cls is ImmutableList:
        return list
    # These are relationships, association proxies, and the values of mutable columns.
    if _derives_from_package(cls, "sqlalchemy"):
        for kind, plain in _PLAIN_COLLECTIONS.items():
            if issubclass(cls, kind):
                return plain
    return None


def _derives_from_package(cls: type, package: str) -> bool:
    return any(base.__module__.startswith(f"{package}.") for base in cls.__mro__)


def is_pydantic_model(cls: type) -> bool:
    """This does not import pydantic: an app that has such a model has done so."""
    module = sys.modules.get("pydantic.main")
    return module is not None and issubclass(cls, module.BaseModel) and hasattr(cls, "model_dump")
