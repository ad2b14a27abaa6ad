"""Letting a mixin set options and hooks wherever it stands among a class's bases.

In `class Charge(Job, Payments)`, Python would find the defaults of `Job` before it looks at
`Payments`. So each default first asks the classes that come after its own.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

_ABSENT = object()


class _Default:
    """A class attribute that applies only if no later base has one of the same name."""

    def __init__(self, owner: type, name: str) -> None:
        self._owner: Any = owner
        self._name = name
        self.value = vars(owner)[name]
        self._is_method = inspect.isfunction(self.value)

    def __get__(self, instance: Any, cls: type) -> Any:
        if (found := _from_later_bases(self._owner, self._name, instance, cls)) is not _ABSENT:
            return found
        return self.value.__get__(instance, cls) if self._is_method else self.value


def _from_later_bases(owner: Any, name: str, instance: Any, cls: type) -> Any:
    """What the classes after `owner` have under this name. A test may patch one in at any time."""
    for attributes in _attributes_of_later_bases(owner, cls):
        if name in attributes:
            return getattr(super(owner, cls if instance is None else instance), name, _ABSENT)
    return _ABSENT


@lru_cache(maxsize=10_000)  # Every attempt asks this.
def _attributes_of_later_bases(owner: type, cls: type) -> list[Mapping[str, Any]]:
    """These are live views, which show later changes too."""
    bases = cls.__mro__
    return [vars(base) for base in bases[bases.index(owner) + 1 :]]


def give_way_to_mixins(owner: type, names: Iterable[str]) -> None:
    """Make these attributes of one of our base classes mere defaults."""
    for name in names:
        setattr(owner, name, _Default(owner, name))


def as_written(cls: type, name: str) -> object:
    """An attribute as it stands in the body of the user's class or mixin; None if in neither."""
    found = (vars(base)[name] for base in cls.__mro__ if name in vars(base))
    return next((value for value in found if not isinstance(value, _Default)), None)


class added_property(Generic[T]):
    """A property that came after 0.1.0, so a user's own attribute of that name has to win.

    It cannot be seen on the class, or a dataclass would take it for an argument's default.
    """

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __set_name__(self, owner: type[Any], name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, cls: type) -> T:
        found: T = _from_later_bases(self._owner, self._name, instance, cls)
        if found is not _ABSENT:
            return found
        if instance is None:
            raise AttributeError(f"Only an instance of {cls.__name__} has {self._name!r}.")
        return self._read(instance)


def added_method(method: T) -> T:
    """Like `added_property`, for a method."""
    function: Any = method
    added = added_property(lambda instance: function.__get__(instance))
    added.__doc__ = function.__doc__
    return cast(T, added)
