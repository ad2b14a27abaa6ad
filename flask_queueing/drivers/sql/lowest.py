"""Asking for the first entry of an index, in a way that every planner follows."""

from typing import Any

import sqlalchemy as sa

from .dialects import Dialect


def lowest(column: sa.Column[Any], dialect: Dialect, *among: sa.ColumnElement[bool]) -> Any:
    """A SELECT of the column's lowest value, for use as a scalar.

    For a MIN, PostgreSQL reads all of the rows if its statistics say that there is only one.
    """
    if dialect.plans_by_statistics:
        return sa.select(column).where(*among).order_by(column).limit(sa.literal_column("1"))
    return sa.select(sa.func.min(column)).where(*among)


def highest(column: sa.Column[Any], dialect: Dialect, *among: sa.ColumnElement[bool]) -> Any:
    """Like `lowest`, from the other end."""
    if dialect.plans_by_statistics:
        return lowest(column, dialect, *among).order_by(None).order_by(column.desc())
    return sa.select(sa.func.max(column)).where(*among)
