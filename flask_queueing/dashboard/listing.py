"""Paging and searching jobs, with a bound on what one request looks at."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from ..admin.admin import Admin
from ..drivers.base import matcher
from ..format.stored import State
from ..jobs.info import JobInfo
from ..monitoring import recent

PAGE = 25
REACH = 200

STATES: dict[str, State] = {
    "waiting": "queued",
    "delayed": "delayed",
    "running": "running",
    "failed": "failed",
    "kept": "done",
    "cancelled": "cancelled",
}
TABS = ("waiting", "delayed", "running", "recent", "failed", "kept", "cancelled")


@dataclass(frozen=True)
class Query:
    text: str = ""
    queue: str | None = None
    label: str | None = None

    @classmethod
    def parse(cls, typed: str, queues: Collection[str]) -> Self:
        """`Order #42` and `order 42` mean `Order:42`. A word that names a queue picks it."""
        text = unicodedata.normalize("NFKC", typed)
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
        words = re.sub(r"(?<!\S)(\w+)\s*[:#]\s*(\S+)", r"\1:\2", text).split()
        by_name = {name.lower(): name for name in queues}
        queue = next((by_name[word.lower()] for word in words if word.lower() in by_name), None)
        rest = [word.rstrip(",") for word in words if word.lower() not in by_name]
        return cls(re.sub(r"(?<!\S)([^\W\d]\w*) (\d+)(?!\S)", r"\1:\2", " ".join(rest)), queue)


class Place(NamedTuple):
    start: int = 0  # where the window begins
    skip: int = 0  # how many of the window's matches are on earlier pages
    after: str = ""  # the id just before the window, if known


@dataclass(frozen=True)
class Listing:
    rows: list[JobInfo] | list[recent.Recent]
    previous: Place | None
    following: Place | None
    searched: int = 0  # how far the search has got, if there are jobs beyond that


def list_jobs(admin: Admin, tab: str, query: Query, place: Place, size: int = PAGE) -> Listing:
    """A search looks at `REACH` jobs for each row that it may show."""
    start, skip, after = place
    if tab == "recent":
        fits, entries = matcher(query.text), recent.read(admin.driver)
        found = [e for e in entries if query.queue in (None, e.queue) and fits(e.id, e.title)]
        return Listing(found[start : start + size], *neighbours(start, len(found) - start, size))

    window = size * REACH if query.text else size + 1
    mark = (start - 1, after) if start and after else None
    browse = partial(
        admin.driver.browse, STATES[tab], queue=query.queue, label=query.label, mark=mark
    )
    ids, seen = browse(start, window, text=query.text)
    rows = admin.load(ids[skip : skip + size])
    if not query.text:
        return Listing(rows, *neighbours(start, seen, size))
    previous = Place(start, max(skip - size, 0), after) if skip else neighbours(start, 0, window)[0]
    if len(ids) > skip + size:
        return Listing(rows, previous, Place(start, skip + size, after))
    if seen == window:
        last = "".join(browse(start + seen - 1, 1)[0])
        return Listing(rows, previous, Place(start + seen, 0, last), start + seen)
    return Listing(rows, previous, None)


def neighbours(start: int, left: int, size: int = PAGE) -> tuple[Place | None, Place | None]:
    """The pages before and after the one at `start`, from where at least `left` rows remain."""
    previous = Place(max(start - size, 0)) if start else None
    return previous, Place(start + size) if left > size else None
