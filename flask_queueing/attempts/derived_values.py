"""Which loaded attributes a change has put out of date.

A relationship or a `column_property` is derived from columns, often those of other rows. A session
does not notice when these change: after `session.add(Line(order_id=1))`, a loaded `order.lines`
stays as it was. A commit would expire it, but the jobs of a bulk group have none between them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import ColumnProperty, Mapper, RelationshipProperty, Session
from sqlalchemy.sql import visitors

Attribute = tuple[Mapper[Any], str]


class DerivedValues:
    """Is told which attributes have changed, and finds the loaded values that depend on them."""

    def __init__(self) -> None:
        self._affected: defaultdict[type, set[str]] = defaultdict(set)  # names, by model class

    def note_changes(self, attributes: set[Attribute]) -> None:
        for mapper, name in attributes:
            readers = _readers_by_column(mapper.registry.mappers)
            for column in _columns_behind(mapper.attrs.get(name)):
                for reader, derived in readers.get(column, ()):
                    self._affected[reader.class_].add(derived)

    def outdated_in(self, session: Session) -> list[tuple[object, set[str]]]:
        """Each model that has such values loaded, with their names."""
        if not (affected := self._affected):
            return []
        return [
            (model, names)
            for model in session.identity_map.values()
            if (names := affected.get(type(model))) and not names.isdisjoint(model.__dict__)
        ]


@lru_cache(maxsize=20)
def _readers_by_column(mappers: frozenset[Mapper[Any]]) -> dict[object, list[Attribute]]:
    """For each column, the attributes that are derived from it."""
    readers: defaultdict[object, list[Attribute]] = defaultdict(list)
    for mapper in mappers:
        for attribute in filter(_is_derived, mapper.attrs):
            for column in _columns_behind(attribute):
                readers[column].append((mapper, attribute.key))
    return readers


def _is_derived(attribute: object) -> bool:
    if isinstance(attribute, ColumnProperty):
        return not isinstance(attribute.columns[0], sa.Column)
    return isinstance(attribute, RelationshipProperty)


@lru_cache(maxsize=10_000)
def _columns_behind(attribute: object) -> frozenset[object]:
    if isinstance(attribute, ColumnProperty):
        return frozenset(_columns_in(attribute.columns))
    if isinstance(attribute, RelationshipProperty):
        order = attribute.order_by or ()
        return frozenset(_columns_in([attribute.primaryjoin, attribute.secondaryjoin, *order]))
    return frozenset()


def _columns_in(expressions: Iterable[Any]) -> Iterator[object]:
    """SQLAlchemy makes copies of columns, so each is given by its table's name and its own."""
    for expression in expressions:
        for part in visitors.iterate(expression):
            for column in part.base_columns if isinstance(part, sa.ColumnClause) else ():
                if isinstance(column, sa.Column):
                    yield column.table.description, column.name
