"""The usual relatives of `dict` in a payload. Each is stored as its name and its pairs."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from werkzeug.datastructures import (
    CombinedMultiDict,
    EnvironHeaders,
    Headers,
    ImmutableDict,
    ImmutableMultiDict,
    ImmutableTypeConversionDict,
    MultiDict,
    TypeConversionDict,
)

from ..errors import UnknownJob

Pairs = list[list[Any]]

_SIMPLE = (OrderedDict, Counter, ImmutableDict, TypeConversionDict, ImmutableTypeConversionDict)
_MULTI = (MultiDict, ImmutableMultiDict)  # In their pairs, each key has a list of values.
_FACTORIES = (None, list, dict, set, tuple, int, float, bool, str, Decimal, Counter, OrderedDict)

MAPPINGS = frozenset([*_SIMPLE, *_MULTI, CombinedMultiDict, defaultdict, Headers, EnvironHeaders])


def _defaultdict_name(factory: Any) -> str:
    return f"defaultdict({factory and factory.__name__})"


def _defaultdict_of(factory: Any) -> Callable[[Any], Any]:
    return lambda items: defaultdict(factory, items)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    **{cls.__name__: cls for cls in (*_SIMPLE, *_MULTI)},
    **{_defaultdict_name(factory): _defaultdict_of(factory) for factory in _FACTORIES},
    "CombinedMultiDict": lambda lists: CombinedMultiDict([ImmutableMultiDict(lists)]),
}


def split_mapping(value: Any) -> tuple[str, Pairs]:
    """The name under which one of the `MAPPINGS` is stored, and its pairs."""
    name = type(value).__name__
    if isinstance(value, Headers):  # A request's own headers are only a view of that request.
        name = "Headers"
    elif isinstance(value, defaultdict):
        if value.default_factory not in _FACTORIES:
            raise ValueError(
                "a worker could not rebuild the default_factory of its defaultdict. "
                "Use a class such as list or int for that, or pass a plain dict"
            )
        name = _defaultdict_name(value.default_factory)
    items = value.lists() if isinstance(value, MultiDict) else value.items()
    return name, [[key, item] for key, item in items]


def build_mapping(name: str, pairs: Pairs) -> Any:
    if name == "Headers":
        return Headers([(key, item) for key, item in pairs])
    if name not in _BUILDERS:
        raise UnknownJob(f"The payload holds a {name}. Upgrade flask-queueing.")
    return _BUILDERS[name](dict(pairs))


def comparable_form(name: str, pairs: Pairs) -> Any:
    """A packed form that is the same for the mappings that Python takes for equal."""
    if name == "OrderedDict":
        return {"$": ["mapping", [name, pairs]]}
    if name == "Headers":
        pairs = [[key.lower(), item] for key, item in pairs]
    elif name == "Counter":
        pairs = [[key, count] for key, count in pairs if count != 0]
    if name != "Headers" and all(type(key) is str and key != "$" for key, _ in pairs):
        return dict(pairs)
    return {"$": ["dict", sorted(pairs, key=repr)]}
