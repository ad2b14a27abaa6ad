"""Long lists, a page at a time. Each list has its own number in the address, as in ?orders=3."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from flask import request
from sqlalchemy import Select, func, select

from .extensions import db


@dataclass(frozen=True)
class Page:
    """One page of the list that the address calls `name`."""

    name: str
    rows: Sequence[Any]
    number: int
    last: int
    total: int

    def link_to(self, number: int) -> str:
        """The other lists and the search stay as they are."""
        return "?" + urlencode(request.args.to_dict() | {self.name: str(number)})


def page_of_query(name: str, query: Select[Any], size: int = 10) -> Page:
    total = db.session.scalar(select(func.count()).select_from(query.order_by(None).subquery()))

    def read(start: int) -> Sequence[Any]:
        return db.session.scalars(query.offset(start).limit(size)).all()

    return _page(name, total or 0, size, read)


def page_of_list(name: str, rows: Sequence[Any], size: int = 10) -> Page:
    return _page(name, len(rows), size, lambda start: rows[start : start + size])


def _page(name: str, total: int, size: int, read: Callable[[int], Sequence[Any]]) -> Page:
    """A list can shrink while someone reads it, so a number past its end gives its last page."""
    last = max(math.ceil(total / size), 1)
    number = min(max(request.args.get(name, 1, type=int), 1), last)
    return Page(name, read((number - 1) * size), number, last, total)
