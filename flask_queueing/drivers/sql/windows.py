"""Reading a window of the jobs in a state, by an index, however many lie outside it."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from ...format.stored import State
from ..base import ENDED, KEPT
from .dialects import Dialect
from .statements import earliest_per_queue
from .tables import WAITING, stored_state


def in_state(jobs: sa.Table, dialect: Dialect, state: State) -> sa.ColumnElement[bool]:
    j, clock = jobs.c, dialect.clock
    if stored_state(state) == WAITING:
        return (j.state == WAITING) & (j.due <= clock if state == "queued" else j.due > clock)
    return (j.state == state) & (j.due > clock) if state in KEPT else j.state == state


class Window:
    """`read` gives rows of an id and, with `titles`, a title. See `Driver.browse`."""

    def __init__(
        self,
        jobs: sa.Table,
        dialect: Dialect,
        state: State,
        queue: str | None,
        label: str | None,
        *,
        titles: bool,
    ) -> None:
        self._jobs, self._dialect, self._state = jobs, dialect, state
        self._queue, self._label, self._titles = queue, label, titles
        self._among = in_state(jobs, dialect, state)
        if queue is not None:
            self._among &= jobs.c.queue == queue
        if label is not None:
            self._among &= jobs.c.label == label

    def read(
        self, connection: sa.Connection, offset: int, limit: int, mark: tuple[int, str] | None
    ) -> Sequence[Any]:
        j, ended = self._jobs.c, self._state in ENDED
        if self._label is not None or (ended and self._queue is not None):
            return connection.execute(self._query(self._among, offset, limit)).all()
        # The index is in order only within a queue, so a database has to be told each queue's name.
        stored = stored_state(self._state)
        heads = sa.select(earliest_per_queue(self._jobs, stored, self._dialect).c.queue)
        queues = sorted(connection.scalars(heads)) if self._queue is None else [self._queue]
        if ended:
            return self._latest(connection, queues, offset, limit)
        parts = {queue: self._among & (j.queue == queue) for queue in queues}
        find = sa.select(j.queue, j.due, j.id).where(self._among)
        if mark and (job := connection.execute(find.where(j.id == mark[1])).first()):
            parts = {queue: among for queue, among in parts.items() if queue >= job.queue}
            if job.queue in parts:
                parts[job.queue] &= (j.due >= job.due) & ((j.due > job.due) | (j.id > job.id))
            offset -= mark[0] + 1
        return self._in_turn(connection, parts.values(), offset, limit)

    def _latest(
        self, connection: sa.Connection, queues: list[str], offset: int, limit: int
    ) -> Sequence[Any]:
        """If one queue alone reaches the window's end, no job that ended earlier can be in it."""
        j = self._jobs.c
        edge = sa.select(j.due).where(self._among).order_by(j.due.desc())
        edge = edge.offset(offset + limit - 1).limit(1)
        edges = [due for name in queues for due in connection.scalars(edge.where(j.queue == name))]
        among = self._among & j.queue.in_(queues)
        if edges:
            among &= j.due >= max(edges)
        return connection.execute(self._query(among, offset, limit)).all()

    def _in_turn(
        self, connection: sa.Connection, parts: Iterable[Any], offset: int, limit: int
    ) -> Sequence[Any]:
        rows: list[Any] = []
        for among in parts:
            found = connection.execute(self._query(among, offset, limit - len(rows))).all()
            if offset and not found:
                count = sa.select(sa.func.count()).where(among)
                offset = max(offset - connection.execute(count).scalar_one(), 0)
                continue
            rows, offset = [*rows, *found], 0
            if len(rows) == limit:
                break
        return rows

    def _query(self, among: sa.ColumnElement[bool], offset: int, limit: int) -> sa.Executable:
        # A label's index is in the order of the ids.
        keys = ("due", "id") if self._label is None else ("id",)

        def order(rows: sa.FromClause) -> list[Any]:
            return [rows.c[key].desc() if self._state in ENDED else rows.c[key] for key in keys]

        j = self._jobs.c
        window = sa.select(j.id).where(among).order_by(*order(self._jobs))
        window = window.offset(offset).limit(limit)
        if not self._titles:
            return window
        # Joined afterwards, so that the rows which are skipped or sorted out are never fetched.
        inner = window.add_columns(j.due).subquery()
        return sa.select(j.id, j.title).join(inner, inner.c.id == j.id).order_by(*order(inner))
