"""Finding the app's model classes, and loading the models that payloads name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import InstanceState, Mapper, Session, class_mapper, registry
from sqlalchemy.orm.attributes import instance_state

from ..format.shapes import Key, ModelRef

_VALUES_IN_A_QUERY = 500
_KEY_NAMES = [f"key_{position}" for position in range(32)]  # No database has longer keys.


class AppModels:
    """The models of one app, as a `Packer` and an `Unpacker` see them.

    They are loaded through the app's session, so the filters that the app has put on it apply.
    """

    def __init__(self, mapped: registry | None, session: Callable[[], Session]) -> None:
        self._registry = mapped
        self._session = session

    def mappers(self) -> Iterable[Mapper[Any]]:
        """They come in the same order in every process."""
        mappers = self._registry.mappers if self._registry else frozenset()
        return sorted(mappers, key=lambda mapper: mapper.local_table.description)

    def is_in_other_database(self, state: InstanceState[Any]) -> bool:
        """Whether a model of another registry is from a database where a job would not look."""
        if state.mapper.registry is self._registry or state.session is None:
            return False
        if state.session is (session := self._session()):
            return False
        try:
            ours = session.get_bind(state.mapper)
        except sa.exc.UnboundExecutionError:
            return True
        return _database_of(state.session.get_bind(state.mapper)) != _database_of(ours)

    def load(self, cls: type[Any], key: Key) -> object | None:
        """One model, or None if it is gone."""
        if all(part is None for part in key):
            return None  # It had been deleted when the payload was written.
        session, mapper = self._session(), class_mapper(cls)
        model = self._in_session(cls, [key]).get(key) if session.identity_map else None
        if model is None and None in key:
            model = self._query(cls, [key]).get(key)
        elif model is None:
            # This is what `session.get` does, without building the query anew for each job.
            values = dict(zip(_KEY_NAMES, key, strict=False))
            model = session.scalars(_select_one(mapper), values).unique().one_or_none()
        return self._load_changed(cls, [key]).get(key) if model is None else model

    def load_many(self, wanted: Iterable[ModelRef]) -> dict[ModelRef, object]:
        """Those that exist, with one query for each class. They may be for one job or for many."""
        keys_by_class: dict[type, list[Key]] = defaultdict(list)
        for cls, key in dict.fromkeys(wanted):
            keys_by_class[cls].append(key)
        loaded: dict[ModelRef, object] = {}
        for cls, keys in keys_by_class.items():
            found = self._in_session(cls, keys)
            found |= self._query(cls, [key for key in keys if key not in found])
            found |= self._load_changed(cls, [key for key in keys if key not in found])
            loaded.update(((cls, key), model) for key, model in found.items())
        return loaded

    def _in_session(self, cls: type[Any], keys: list[Key]) -> dict[Key, object]:
        mapper, held = class_mapper(cls), self._session().identity_map
        found: dict[Key, object] = {}
        for key in keys:
            model = held.get(mapper.identity_key_from_primary_key(key))
            if model is not None and not sa.inspect(model).expired:
                found[key] = model
        return found

    def _load_changed(self, cls: type, keys: list[Key]) -> dict[Key, object]:
        """The rows that have become another class of the same hierarchy."""
        if (base := _base_of(cls)) is cls:
            return {}
        # A row that is still of this class was hidden by one of the app's filters, and stays so.
        found = self._query(base, keys)
        return {key: model for key, model in found.items() if not isinstance(model, cls)}

    def _query(self, cls: type[Any], keys: list[Key]) -> dict[Key, object]:
        session, mapper = self._session(), class_mapper(cls)
        size = _VALUES_IN_A_QUERY // len(mapper.primary_key)
        found: dict[Any, object] = {}
        for start in range(0, len(keys), size):
            query = _select(mapper, keys[start : start + size])
            for model in session.scalars(query).unique():
                found[instance_state(model).identity] = model
        if found.keys() - keys:
            # The database takes some keys for equal that Python does not, such as "5" and 5.
            for key in set(keys) - found.keys():
                found[key] = session.scalars(_select(mapper, [key])).unique().first()
        return {key: found[key] for key in keys if found.get(key) is not None}


def _select_all(mapper: Mapper[Any]) -> sa.Select[Any]:
    query: sa.Select[Any] = sa.select(mapper)
    if mapper.inherits and not mapper.concrete and mapper.polymorphic_on is not None:
        identities = [each.polymorphic_identity for each in mapper.self_and_descendants]
        query = query.where(mapper.polymorphic_on.in_(identities))
    return query


def _select_one(mapper: Mapper[Any]) -> sa.Select[Any]:
    """A module that is imported later may add a subclass, and then the query is built again."""
    return _cached_select_one(mapper, len(mapper.self_and_descendants))


@lru_cache(maxsize=1000)
def _cached_select_one(mapper: Mapper[Any], classes: int) -> sa.Select[Any]:
    pairs = zip(mapper.primary_key, _KEY_NAMES, strict=False)
    return _select_all(mapper).where(*(column == sa.bindparam(name) for column, name in pairs))


def _select(mapper: Mapper[Any], keys: list[Key]) -> sa.Select[Any]:
    columns, query = mapper.primary_key, _select_all(mapper)
    if len(columns) == 1:
        values = [key[0] for key in keys]
        # Drivers are slow with many parameters, and whole numbers are safe to write into the query.
        are_numbers = isinstance(columns[0].type, sa.Integer) and set(map(type, values)) == {int}
        listed: Any = sa.bindparam(None, values, expanding=True, literal_execute=are_numbers)
        return query.where(columns[0].in_(listed))

    def matches(key: Key) -> sa.ColumnElement[bool]:
        return sa.and_(*(column == part for column, part in zip(columns, key, strict=True)))

    # For `(a, b) IN (...)`, SQLite would read the whole table.
    return query.where(sa.or_(*map(matches, keys)))


def _base_of(cls: type[Any]) -> type:
    """The topmost class whose rows share their keys with this one's."""
    base, _, _ = class_mapper(cls).identity_key_from_primary_key(())
    return base


def _database_of(bind: sa.Engine | sa.Connection) -> tuple[object, ...]:
    url = bind.engine.url
    return url.get_backend_name(), url.host, url.port, url.database
