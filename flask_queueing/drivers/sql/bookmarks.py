"""Getting past the index entries that finished jobs leave at the front of a queue in PostgreSQL.

They stay until the table is vacuumed, and no vacuum can remove them while an older transaction is
open. After a million jobs, a claim that starts at the front reads 10,000 pages to find a live one.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from ...format.stored import StoredJob
from .dialects import Dialect
from .lowest import lowest

_MANY_DEAD_ROWS = 20_000
_JOBS_BETWEEN_CHECKS = 2_000
_SHORTEST_LIFE = 1  # seconds
_COMMIT_TIME = 2  # seconds that may pass between storing a job and committing it


class Position(NamedTuple):
    """A place in a queue's order."""

    due: float
    id: str = ""


FRONT = Position(-1e300)


class _Bookmark(NamedTuple):
    position: Position
    expires: float  # by `time.monotonic`


class Bookmarks:
    """While the table has many dead rows, each claim starts where this process's last one did.

    A job can turn up before a bookmark, for instance when another worker hands it back. So a
    bookmark soon expires, and it is ignored whenever no job is due after it.

    `inspect` returns the number of dead rows and the store's clock.
    """

    def __init__(self, inspect: Callable[[], tuple[int, float]]) -> None:
        self._inspect = inspect
        self._bookmarks: dict[str, _Bookmark] = {}
        self._are_needed = False
        self._jobs_until_check = 0
        self._clock_offset = 0.0

    def positions(self) -> dict[str, Position]:
        """By queue, for the bookmarks that have not expired."""
        now, bookmarks = time.monotonic(), self._bookmarks.copy()
        return {queue: mark.position for queue, mark in bookmarks.items() if now < mark.expires}

    def claim(self, queue: str, claim: Callable[[Position], list[StoredJob]]) -> list[StoredJob]:
        """`claim` takes the first due jobs at or after a position."""
        if self._jobs_until_check <= 0:
            dead_rows, clock = self._inspect()
            self._are_needed = dead_rows >= _MANY_DEAD_ROWS
            self._clock_offset = clock - time.monotonic()
            self._jobs_until_check = _JOBS_BETWEEN_CHECKS
        bookmark, started = self._bookmarks.pop(queue, None), time.monotonic()
        if bookmark and started < bookmark.expires and (jobs := claim(bookmark.position)):
            expires = bookmark.expires
        else:
            jobs = claim(FRONT)
            # However slow it is to start at the front, that takes only a tenth of the time.
            expires = started + max(_SHORTEST_LIFE, 10 * (time.monotonic() - started))
        self._jobs_until_check -= len(jobs)
        if jobs and self._are_needed:
            all_committed = Position(started + self._clock_offset - _COMMIT_TIME)
            position = min(Position(jobs[0].due, jobs[0].id), all_committed)
            self._bookmarks[queue] = _Bookmark(position, expires)
        return jobs


def from_start(jobs: sa.Table, dialect: Dialect) -> sa.ColumnElement[bool]:
    """The jobs at or after the position in the parameters `start_due` and `start_id`."""
    if not dialect.keeps_dead_rows:
        return sa.true()
    due = sa.bindparam("start_due", FRONT.due, type_=sa.Double)
    job_id = sa.bindparam("start_id", FRONT.id, type_=sa.String)
    return sa.tuple_(jobs.c.due, jobs.c.id) >= sa.tuple_(due, job_id)


def due_after_bookmark(
    jobs: sa.Table, dialect: Dialect, state: str, queue: sa.ColumnElement[str]
) -> Any:
    """When the first due job after a queue's bookmark was due. `bookmarks` has the positions."""
    j, position = jobs.c, sa.bindparam("bookmarks", type_=JSONB).op("->")(queue)
    due, job_id = (position.op("->>")(sa.literal_column(index)) for index in "01")
    is_after = sa.tuple_(j.due, j.id) >= sa.tuple_(sa.cast(due, sa.Double), job_id)
    among = j.state == state, j.queue == queue, is_after, j.due <= dialect.clock
    return lowest(j.due, dialect, *among).scalar_subquery()
