"""Reading and writing on one open connection: the queue's own, or the app's."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ...format.payload import encode
from ...format.presence import CONTROL
from ...format.stored import NewJob, StoredJob
from ...support.chunks import chunks
from ..base import KEPT, Change, Move
from ..lines import PLAIN, line_of
from .bookmarks import FRONT, Position
from .bulk import AS_WRITTEN
from .dialects import Dialect
from .hints import leave_hint
from .line_statements import stored_line
from .statements import Statements
from .tables import POSTPONED, RANKED, UNCLAIMED, WAITING

LONGEST_LIST = 500  # From 1,000 values, MariaDB may scan the table instead of using the key.
_ROWS_PER_INSERT = 1000
_LARGE = 20_000  # bytes


class SqlSession:
    """Runs the queue's statements on one connection. With `locking`, reads lock their rows."""

    def __init__(
        self, connection: sa.Connection, sql: Statements, dialect: Dialect, *, locking: bool = False
    ) -> None:
        self._connection = connection
        self._dialect = dialect
        self._sql = sql
        self._locking = locking and dialect.locks_rows

    @cached_property
    def _now(self) -> float:
        if not self._dialect.has_own_clock:
            return time.time()
        return float(self._execute(self._sql.now).scalar_one())

    def _execute(self, statement: Any, values: dict[str, Any] | None = None) -> Any:
        return self._connection.execute(statement, values, execution_options=AS_WRITTEN)

    def now(self) -> float:
        return self._now

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for names in chunks(keys, LONGEST_LIST):
            if self._locking:
                found.update(self._read_locked(names))
            else:
                found.update(self._execute(self._sql.read, {"names": names}).all())
        return found

    def _read_locked(self, names: list[str]) -> Iterable[tuple[str, bytes]]:
        stand_ins = [{"name": name, "value": b"", "expires": 0} for name in names]
        if in_one_trip := self._sql.reserve_and_read:
            rows = in_one_trip.run(self._connection, stand_ins)
            return [(name, value) for name, value, is_live in rows if is_live]
        self._sql.reserve(self._connection, stand_ins)
        return list(self._execute(self._sql.read_locked, {"names": names}))

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        select, found = self._sql.lock_jobs if self._locking else self._sql.jobs, {}
        for some in chunks(sorted(ids), LONGEST_LIST):
            for row in self._execute(select, {"ids": some}).all():
                job_id, queue, payload, notes, token, due, state, title, ahead = row
                if state in UNCLAIMED:
                    state = "delayed" if ahead else "queued"
                if ahead or state not in KEPT:
                    found[job_id] = StoredJob(
                        job_id, queue, payload, notes or b"", token, due, state, title
                    )
        return found

    def claim(self, queue: str, limit: int, token: str, start: Position) -> list[StoredJob]:
        sql, values = self._sql, {"from_queue": queue, "most": limit, "owner": token}
        values |= {"start_due": start.due, "start_id": start.id} if start != FRONT else {}
        rows: Sequence[Any] = ()
        if self._dialect.updates_return_rows:
            rows = self._execute(sql.take_next_due if limit > 1 else sql.take_first, values).all()
        elif ids := self._execute(sql.next_due, values).scalars().all():
            self._execute(sql.take, {"ids": ids, "owner": token})
            rows = self._execute(sql.taken, {"ids": ids}).all()
        return [
            StoredJob(job_id, queue, payload, notes or b"", token, due)
            for job_id, payload, notes, due in sorted(rows, key=itemgetter(3, 0))
        ]

    def push(self, jobs: Sequence[NewJob]) -> None:
        plain, ranked = [], []
        for job in jobs:
            if job.token or (line := line_of(job.payload)) == PLAIN:
                plain.append(job)
            else:
                place = _place(job.queue, line, job.delay)
                ranked.append(_row(job, due=self._now + job.delay) | place)
        self._push_plain(plain)
        # A claim takes neighbouring lines, and changes fewer pages if their rows lie together.
        ranked.sort(key=lambda row: row["line"] or row["next_line"])
        for rows in chunks(ranked, _ROWS_PER_INSERT):
            self._sql.insert_ranked(self._connection, rows)
        if jobs:
            self._hint(jobs[0].queue if len(jobs) == 1 else "")

    def _push_plain(self, jobs: Sequence[NewJob]) -> None:
        # Sending an array costs more for each byte, so large payloads go one by one.
        if self._sql.insert_one and (len(jobs) == 1 or _are_large(jobs)):
            for job in jobs:
                self._sql.insert_one(self._connection, [_row(job, delay=job.delay)])
        else:
            for some in chunks(jobs, _ROWS_PER_INSERT):
                rows = [_row(job, due=self._now + job.delay) for job in some]
                self._sql.insert_many(self._connection, rows)

    def add_record(self, key: str, value: bytes, ttl: float | None) -> bool:
        row: dict[str, Any] = {"name": key, "value": value, "ttl": ttl}
        if not self._dialect.has_own_clock:
            row["clock"] = time.time()
        return self._sql.add_record(self._connection, [row]) == 1

    def add_records(self, records: dict[str, bytes]) -> bool:
        rows = [{"name": key, "value": value} for key, value in records.items()]
        return self._sql.add_records(self._connection, rows) == len(rows)

    def apply(self, change: Change) -> None:
        self._write_records(change)
        deleted, returned, moved = list(change.finished), [], []
        for move in change.moves:
            if move.state is None:
                deleted.append(move.job)
            elif move.front and move.status is None and line_of(move.job.payload) == PLAIN:
                returned.append(move.job)
            else:
                moved.append(self._moved(move))
        for owned in _by_token(deleted):
            self._execute(self._sql.delete, owned)
        for owned in _by_token(returned):
            self._execute(self._sql.give_back, owned)
        if moved:
            self._sql.move(self._connection, moved)
        self.push(list(change.pushes.values()))
        woke = [self._wake(label, count) for label, count in change.wakes]
        queued = any(move.state == "queued" for move in change.moves)
        if queued or any(woke) or CONTROL in change.records:
            self._hint(urgent=CONTROL in change.records)

    def _write_records(self, change: Change) -> None:
        erased, written = [], []
        for name, record in change.records.items():
            if record is None:
                erased.append(name)
            else:
                value, ttl = record
                expires = None if ttl is None else self._now + ttl
                written.append({"name": name, "value": value, "expires": expires})
        for names in chunks(erased, LONGEST_LIST):
            self._execute(self._sql.erase, {"names": names})
        if written:
            self._sql.write(self._connection, written)

    def _moved(self, move: Move) -> dict[str, Any]:
        job = move.job
        if move.state in ("queued", "delayed"):
            place = _place(job.queue, line_of(job.payload), move.delay)
        else:
            place = {"state": move.state, "line": None, "next_line": None}
        return place | {
            "job_id": job.id,
            "owner": job.token,
            "token": job.token if move.state == "running" else "",
            "due": job.due if move.front else self._now + move.delay,
            "label": move.label or None,
            "notes": encode(move.status) if move.status else job.raw_status,
        }

    def _wake(self, label: str, count: int) -> bool:
        ids = self._execute(self._sql.held, {"by_label": label, "most": count}).scalars().all()
        if ids:
            self._execute(self._sql.wake, {"ids": ids})
        return bool(ids)

    def _hint(self, queue: str = "", *, urgent: bool = False) -> None:
        if self._dialect.has_hints:
            leave_hint(self._connection, queue, urgent=urgent)


def _place(queue: str, line: str, delay: float) -> dict[str, Any]:
    """The columns that say where a job waits."""
    if line == PLAIN:
        return {"state": WAITING, "line": None, "next_line": None}
    if delay > 0:
        return {"state": POSTPONED, "line": None, "next_line": stored_line(queue, line)}
    return {"state": RANKED, "line": stored_line(queue, line), "next_line": None}


def _are_large(jobs: Sequence[NewJob]) -> bool:
    return sum(len(job.payload) for job in jobs) > _LARGE * len(jobs)


def _row(job: NewJob, **when: float) -> dict[str, Any]:
    return {
        "id": job.id,
        "queue": job.queue,
        "state": "running" if job.token else WAITING,
        "token": job.token,
        "title": job.title,
        "payload": bytes(job.payload),
        **when,
    }


def _by_token(jobs: Iterable[StoredJob]) -> Iterator[dict[str, Any]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.token].append(job.id)
    for token, ids in groups.items():
        for some in chunks(ids, LONGEST_LIST):
            yield {"ids": some, "owner": token}
