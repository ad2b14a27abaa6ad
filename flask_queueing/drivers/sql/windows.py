"""Reading a window of the jobs in a state, by an index, however many lie outside it."""

from collections.abc import Sequence

import sqlalchemy as sa

from ...format.stored import State
from ..base import ENDED, KEPT
from .dialects import Dialect
from .lowest import lowest
from .statements import Statements, earliest_per_queue
from .tables import stored_states
from .turns import Turns


def in_state(
    jobs: sa.Table, dialect: Dialect, state: State, *stored: str
) -> sa.ColumnElement[bool]:
    """The jobs in `state` that are stored in one of the states `stored`."""
    j, clock = jobs.c, dialect.clock
    among = sa.or_(*(j.state == name for name in stored))
    if state == "queued":
        return among & (j.due <= clock)
    return among & (j.due > clock) if state in ("delayed", *KEPT) else among


class Window:
    """`read` gives the ids in one window of a state's jobs. See `Driver.browse`."""

    def __init__(
        self,
        sql: Statements,
        dialect: Dialect,
        state: State,
        queue: str | None,
        label: str | None,
    ) -> None:
        jobs = sql.tables.jobs
        self._sql, self._jobs, self._dialect, self._state = sql, jobs, dialect, state
        self._queue, self._label = queue, label
        self._stored = stored_states(state)  # Plain jobs are in the first.
        stored = self._stored[:1] if label is None else self._stored
        self._among = in_state(jobs, dialect, state, *stored)
        if queue is not None:
            self._among &= jobs.c.queue == queue
        if label is not None:
            self._among &= jobs.c.label == label

    def read(
        self, connection: sa.Connection, offset: int, limit: int, mark: tuple[int, str] | None
    ) -> list[str]:
        j, ended = self._jobs.c, self._state in ENDED
        if self._label is not None or (ended and self._queue is not None):
            return self._ids(connection, self._among, offset, limit)
        # The index is in order only within a queue, so a database has to be told each queue's name.
        ranked = self._queues_in(connection, self._stored[1:])
        queues = sorted(ranked | self._queues_in(connection, self._stored[:1]))
        if ended:
            return self._latest(connection, queues, offset, limit)
        parts = {queue: self._among & (j.queue == queue) for queue in queues}
        find = sa.select(j.queue, j.due, j.id).where(self._among)
        job = connection.execute(find.where(j.id == mark[1])).first() if mark else None
        if mark and job and job.queue not in ranked:
            parts = {queue: among for queue, among in parts.items() if queue >= job.queue}
            if job.queue in parts:
                parts[job.queue] &= (j.due >= job.due) & ((j.due > job.due) | (j.id > job.id))
            offset -= mark[0] + 1

        rows: list[str] = []
        for queue, among in parts.items():
            if queue in ranked:
                found, skipped = self._of_ranked(connection, queue, offset, limit - len(rows))
            else:
                found, skipped = self._of_plain(connection, among, offset, limit - len(rows))
            rows, offset = [*rows, *found], offset - skipped
            if len(rows) == limit:
                break
        return rows

    def _queues_in(self, connection: sa.Connection, stored: Sequence[str]) -> set[str]:
        if not stored:
            return set()
        j = self._jobs.c
        if self._queue is None:
            heads = [earliest_per_queue(self._jobs, name, self._dialect) for name in stored]
            return set(connection.scalars(sa.union_all(*(sa.select(h.c.queue) for h in heads))))
        in_queue = j.queue == self._queue
        firsts = [lowest(j.due, self._dialect, j.state == name, in_queue) for name in stored]
        dues = connection.execute(sa.select(*(first.scalar_subquery() for first in firsts))).one()
        return {self._queue for due in dues if due is not None}

    def _latest(
        self, connection: sa.Connection, queues: list[str], offset: int, limit: int
    ) -> list[str]:
        """If one queue alone reaches the window's end, no job that ended earlier can be in it."""
        j = self._jobs.c
        edge = sa.select(j.due).where(self._among).order_by(j.due.desc())
        edge = edge.offset(offset + limit - 1).limit(1)
        edges = [due for name in queues for due in connection.scalars(edge.where(j.queue == name))]
        among = self._among & j.queue.in_(queues)
        if edges:
            among &= j.due >= max(edges)
        return self._ids(connection, among, offset, limit)

    def _of_plain(
        self, connection: sa.Connection, among: sa.ColumnElement[bool], offset: int, limit: int
    ) -> tuple[list[str], int]:
        """One queue's part of the window, and how many of its jobs lie before the window."""
        found = self._ids(connection, among, offset, limit)
        if found or not offset:
            return found, offset
        count = connection.execute(sa.select(sa.func.count()).where(among)).scalar_one()
        return found, min(count, offset)

    def _of_ranked(
        self, connection: sa.Connection, queue: str, offset: int, limit: int
    ) -> tuple[list[str], int]:
        """Like `_of_plain`. No one index has the order, so the jobs before the window are read."""
        j, count = self._jobs.c, min(offset + limit, 2**31 - 1)
        if self._state == "queued":
            ids = Turns(connection, self._sql, self._dialect, queue).next_ids(count)
        else:
            first = (
                sa.select(j.due, j.id).where(j.queue == queue).order_by(j.due, j.id).limit(count)
            )
            parts = [in_state(self._jobs, self._dialect, self._state, s) for s in self._stored]
            rows = [tuple(row) for among in parts for row in connection.execute(first.where(among))]
            ids = [job_id for _, job_id in sorted(rows)[:count]]
        return ids[offset:], min(len(ids), offset)

    def _ids(
        self, connection: sa.Connection, among: sa.ColumnElement[bool], offset: int, limit: int
    ) -> list[str]:
        j = self._jobs.c
        # A label's index is in the order of the ids.
        columns = [j.due, j.id] if self._label is None else [j.id]
        order = [column.desc() for column in columns] if self._state in ENDED else columns
        window = sa.select(j.id).where(among).order_by(*order).offset(offset).limit(limit)
        return list(connection.scalars(window))
