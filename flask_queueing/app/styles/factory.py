"""Finding an app's engines in its `sessionmaker`."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Mapper, registry, sessionmaker

from ...errors import ConfigurationError
from ..database import AppDatabase, Engines

Bind = sa.Engine | sa.Connection  # A test's fixture binds the session to a connection.


class _Reading(NamedTuple):
    """What the factory's options `bind` and `binds` were at the last look, and what they meant."""

    bind: object
    binds: object
    engines: Engines
    connections: dict[sa.Engine, sa.Connection]


def metadata_of(models: object) -> sa.MetaData | None:
    """That of a declarative base, a registry, a model, a mapper or a table."""
    if isinstance(models, Mapper):
        models = models.local_table
    found = getattr(models, "metadata", models)
    return found if isinstance(found, sa.MetaData) else None


class FactoryDatabase(AppDatabase):
    """A database whose sessions come from a `sessionmaker`, which `configure` may change later."""

    def __init__(
        self, factory: sessionmaker[Any], models: object, names: Mapping[sa.Engine, str]
    ) -> None:
        """`names` has those of the engines that the app has given a name."""
        mapped = getattr(models, "registry", models)
        super().__init__(mapped if isinstance(mapped, registry) else None)
        self.shares_metadata = models is not None
        self._metadata = metadata_of(models) or sa.MetaData()
        self._factory, self._names = factory, names
        self._last: _Reading | None = None

    @property
    def is_bound(self) -> bool:
        return self._read() is not None

    def engines(self) -> Engines:
        if (reading := self._read()) is None:
            raise ConfigurationError(
                "The app's session has no engine. Write sessionmaker(engine), or call "
                "configure(bind=engine) on it while the app is created."
            )
        return reading.engines

    def metadata(self, bind: str | None = None) -> sa.MetaData:
        if bind is None:
            return self._metadata
        keys = [key for key, each in self._routes().items() if each.engine is self.binds[bind]]
        # Without `models`, we could not tell a bind's own metadata from the default one.
        found = metadata_of(keys[0]) if self.shares_metadata else None
        return found or sa.MetaData()

    def test_connection(self, bind: str | None = None) -> sa.Connection | None:
        if (reading := self._read()) is None or not reading.connections:
            return None
        found = reading.connections.get(self.engine if bind is None else self.binds[bind])
        return found if found is not None and found.in_transaction() else None

    def _routes(self) -> dict[object, Bind]:
        return self._factory.kw.get("binds") or {}

    def _read(self) -> _Reading | None:
        bind, binds, last = self._factory.kw.get("bind"), self._factory.kw.get("binds"), self._last
        if last and last.bind is bind and last.binds is binds:
            return last
        if (default := bind or self._default_without_a_bind()) is None:
            return None
        everything = [default, *self._routes().values()]
        engines = Engines(default.engine, self._name_binds(everything))
        if last and last.engines == engines:
            engines = last.engines
        connections = {each.engine: each for each in everything if isinstance(each, sa.Connection)}
        self._last = _Reading(bind, binds, engines, connections)
        return self._last

    def _default_without_a_bind(self) -> Bind | None:
        """The bind of `models`, else the first of `binds`, else what the session's class picks."""
        routes = self._routes()
        of_models = [each for key, each in routes.items() if metadata_of(key) is self._metadata]
        if routes:
            return (of_models or list(routes.values()))[0]
        try:
            with self._factory() as session:
                picked: Bind = session.get_bind()
        except sa.exc.UnboundExecutionError:
            return None
        return picked

    def _name_binds(self, everything: list[Bind]) -> dict[str, sa.Engine]:
        """A name is part of the keys that are stored in its bind, so it has to last.

        The name of the database does, whichever models are added or renamed.
        """
        _, *others = dict.fromkeys(each.engine for each in everything)
        named: dict[str, sa.Engine] = {}
        for engine in others:
            name = self._names.get(engine) or PurePath(engine.url.database or engine.name).name
            named[f"{name}-{len(named) + 1}" if name in named else name] = engine
        return named
