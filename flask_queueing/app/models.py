"""Finding the app's model classes, and loading the models that a payload names."""

from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy.orm import Mapper, Session, registry


class AppModels:
    """The models of one app, as the codec sees them."""

    def __init__(self, mapped: registry, session: Callable[[], Session]) -> None:
        self._registry = mapped
        self._session = session

    def mappers(self) -> Iterable[Mapper[Any]]:
        return list(self._registry.mappers)

    def load(self, cls: type, key: tuple[Any, ...]) -> object | None:
        return self._session().get(cls, key)
