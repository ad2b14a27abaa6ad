"""What `step.each` can walk through: a query by its primary key, or any iterable by position."""

from collections.abc import Iterable, Iterator, MappingView
from collections.abc import Set as AbstractSet
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Query, Session

from ..app.runtime import Runtime
from ..errors import StepError
from ..support.chunks import chunks

# A chunk pairs each item with the cursor that stands for it.
Chunk = list[tuple[Any, Any]]


def chunks_of(name: str, source: Any, size: int, cursor: Any, runtime: Runtime) -> Iterator[Chunk]:
    """The items after `cursor`. None is the cursor before the first item."""
    if isinstance(source, Query):
        source = source.statement
    if isinstance(source, sa.Select):
        if runtime.database is None:
            raise StepError("A select needs the app's database. Use Queueing(app, db).")
        return _by_primary_key(name, source, size, cursor, runtime.database.session())
    if isinstance(source, sa.Result | sa.ScalarResult | sa.MappingResult):
        raise StepError(
            f"The step {name!r} was given a query's result, whose rows may shift between attempts. "
            "Pass the select itself."
        )
    if isinstance(source, AbstractSet) and not isinstance(source, MappingView):
        raise StepError(f"The step {name!r} was given a set, which has no order. Pass sorted(...).")
    if not isinstance(source, Iterable):
        raise StepError(f"The step {name!r} needs a select or an iterable to walk through.")
    numbered = ((item, position) for position, item in enumerate(source, start=1))
    return chunks(islice(numbered, cursor, None), size)


def _by_primary_key(
    name: str, query: sa.Select[Any], size: int, cursor: Any, session: Session
) -> Iterator[Chunk]:
    key, is_model = _primary_key(name, query)
    unordered = query.order_by(None).limit(None).offset(None)
    if not (query.compare(unordered) or _is_ordered_by(query, unordered, key)):
        raise StepError(
            f"The step {name!r} walks its select by primary key. Take out its order_by, limit and "
            "offset, and use `break` to end early."
        )
    width = len(query.column_descriptions)
    page = unordered.add_columns(*(column.label(None) for column in key)).order_by(*key).limit(size)
    while True:
        result = session.execute(page if cursor is None else page.where(_is_after(key, cursor)))
        # A join can give one model in several rows.
        frozen = (result.unique() if is_model else result).freeze()
        keys = [tuple(row[width:]) for row in frozen()]
        if not keys:
            return
        items = frozen().scalars() if width == 1 else frozen().columns(*range(width))
        yield list(zip(items, keys, strict=True))
        cursor = keys[-1]


def _primary_key(name: str, query: sa.Select[Any]) -> tuple[list[Any], bool]:
    """The key's columns, and whether the query selects one model."""
    first, *others = query.column_descriptions
    if not others and (entity := first.get("entity")) is first["expr"]:
        mapper = sa.inspect(entity).mapper
        names = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
        return [getattr(entity, name) for name in names], True
    tables = query.get_final_froms()
    table = tables[0] if len(tables) == 1 else None
    if not (isinstance(table, sa.Table) and table.primary_key):
        raise StepError(
            f"The step {name!r} cannot tell its rows apart. Select one model, or columns of one "
            "table that has a primary key."
        )
    key = list(table.primary_key)
    selected = query.selected_columns
    merges_rows = query.compare(query.distinct()) or not query.compare(query.group_by(None))
    if merges_rows and not all(selected.corresponding_column(c) is not None for c in key):
        raise StepError(
            f"The step {name!r} cannot walk a select that merges rows with distinct or group_by. "
            "Fetch its rows in a step.run(), and walk that list."
        )
    return key, False


def _is_ordered_by(query: sa.Select[Any], unordered: sa.Select[Any], key: list[Any]) -> bool:
    return str(query) == str(unordered.order_by(*key))


def _is_after(key: list[Any], cursor: tuple[Any, ...]) -> sa.ColumnElement[bool]:
    values = [sa.literal(value, column.type) for column, value in zip(key, cursor, strict=True)]
    return sa.tuple_(*key) > sa.tuple_(*values) if len(key) > 1 else key[0] > values[0]
