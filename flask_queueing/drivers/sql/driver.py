"""The driver contract, in SQL. A transaction locks the rows that it reads."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ...format.payload import encode
from ...format.stored import NewJob, State, StoredJob
from ...support.chunks import chunks
from ..base import ENDED, KEPT, Driver, FairKeys, Poll, Risk, Transaction
from ..lines import CLAIM_PATIENCE, PAGE_PATIENCE
from . import once
from .bookmarks import FRONT, Bookmarks, Position
from .dialects.sqlite import switch_to_wal
from .home import Home, HomeFinder
from .line_statements import range_of
from .link import Link
from .session import LONGEST_LIST, SqlSession
from .statements import Statements, earliest_per_queue
from .tables import POSTPONED, RANKED, Tables, stored_states
from .turns import RankedClaim, Turns, handing_back, note_owed_turns, strays_among
from .windows import Window, in_state

T = TypeVar("T")

_PURGE = 1000
_QUICK_COUNT = 20_000
_AFTER_ALL = "\U0010ffff"  # sorts after any text that could follow a prefix


class SqlDriver(Driver):
    """Keeps jobs and records in tables of one database, beside the app's own.

    `expects_jobs` says that this is where the app's jobs usually go. A SQLite file then enters WAL
    mode at the app's first connection, because a read that is still open would block a dispatch.
    Otherwise that waits until the file gets a job or a worker.

    `url_setting` is what an error tells the user to check if the database is not available.
    """

    def __init__(
        self,
        engine: sa.Engine,
        tables: Tables,
        *,
        expects_jobs: bool = True,
        url_setting: str = "its URL",
    ) -> None:
        self.link = Link(engine, url_setting)
        self.address = self.link.address
        self.tables = tables  # as the app's metadata has them; see `tables_at_home`
        self.dialect = self.link.dialect
        self._finder = HomeFinder(self.link, tables.jobs.schema)
        self._found: tuple[Home, Statements] | None = None
        self._ranked_queues: set[str] = set()  # where the last claim left jobs in lines
        self._bookmarks = Bookmarks(lambda: self.link.run(self._dead_rows_and_clock))
        self._needs_wal = engine.name == "sqlite" and not self.link.in_memory
        if self._needs_wal and expects_jobs:
            sa.event.listen(engine, "connect", lambda raw, _: switch_to_wal(raw, patience=5))

    def transact(self, work: Callable[[Transaction], T], within: sa.Connection | None = None) -> T:
        """With `within`, the change becomes part of the app's open transaction."""

        def run(session: SqlSession) -> T:
            tx = Transaction(session)
            result = work(tx)
            if tx.change.moves and within is None:
                note_owed_turns(tx, self._ranked_queues)
            session.apply(tx.close())
            return result

        return self._use(run, atomic=True, within=within)

    def push(self, jobs: Sequence[NewJob], within: sa.Connection | None = None) -> None:
        if within is None:
            self._use_wal()
        self._use(lambda session: session.push(jobs), atomic=len(jobs) > 1, within=within)

    def add_record(
        self, key: str, value: object, ttl: float | None = None, within: sa.Connection | None = None
    ) -> bool:
        """If another transaction has added the key and not yet ended, this waits for it."""
        return self._use(lambda session: session.add_record(key, encode(value), ttl), within=within)

    def add_records(self, values: Mapping[str, object], within: sa.Connection) -> bool:
        """Like `add_record`, for many that never expire. False if any key is taken."""
        records = {key: encode(value) for key, value in values.items()}
        return self._use(lambda session: session.add_records(records), within=within)

    def poll(self) -> Poll:
        sql, bookmarks = self._sql(), self._bookmarks.positions()
        poll = sql.poll_from_bookmarks if bookmarks else sql.poll
        rows = self._select(poll, {"bookmarks": bookmarks} if bookmarks else None, planned=True)
        waits: dict[str, float] = {}
        for queue, wait, _ in reversed(rows):  # The statement finds the queues last to first.
            if queue is not None:
                waits[queue] = min(wait, waits.get(queue, wait))
        return Poll(waits, next((control for queue, _, control in rows if queue is None), None))

    def claim(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        if queue not in self._ranked_queues:
            jobs = self._claim_plain(queue, limit, token)
            if strays_among(jobs):
                self._use(lambda session: session.apply(handing_back(jobs)), atomic=True)
            elif jobs or not self._select(self._sql().lines.ask_if_ranked, range_of(queue))[0][0]:
                return jobs
        return self._claim_ranked(queue, limit, token)

    def _claim_ranked(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        deadline = time.monotonic() + CLAIM_PATIENCE

        def claim(connection: sa.Connection) -> RankedClaim | None:
            hurried = time.monotonic() > deadline
            return self._turns(connection, queue).claim(limit, token, hurried=hurried)

        while (claimed := self.link.run(claim, atomic=True)) is None:
            pass
        if claimed.is_still_ranked:
            self._ranked_queues.add(queue)
        else:
            self._ranked_queues.discard(queue)
        return claimed.jobs

    def _claim_plain(self, queue: str, limit: int, token: str) -> list[StoredJob]:
        # One statement needs a transaction only for the planner, and only for many rows.
        dialect = self.dialect
        atomic = not dialect.updates_return_rows or (dialect.plans_by_statistics and limit > 1)

        def claim_from(start: Position) -> list[StoredJob]:
            def claim(connection: sa.Connection) -> list[StoredJob]:
                session = SqlSession(connection, self._sql(connection), dialect)
                return session.claim(queue, limit, token, start)

            return self.link.run(claim, atomic=atomic, repeatable=atomic)

        if dialect.keeps_dead_rows:
            return self._bookmarks.claim(queue, claim_from)
        return claim_from(FRONT)

    def _dead_rows_and_clock(self, connection: sa.Connection) -> tuple[int, float]:
        sql = self._sql(connection)
        clock = connection.execute(sql.now).scalar_one()
        return self.dialect.dead_rows(connection, sql.tables.jobs), clock

    def claimed(self) -> dict[str, str]:
        return dict(self._select(self._sql().claimed, planned=True))

    def now(self) -> float:
        return self._use(SqlSession.now)

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        return self._use(lambda session: session.read(keys))

    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        window = {
            "low": prefix,
            "high": prefix + _AFTER_ALL,
            "most": limit or 2**31 - 1,
            "skip": offset,
        }
        return dict(self._select(self._sql().scan[reverse], window))

    def jobs(self, ids: Collection[str]) -> dict[str, StoredJob]:
        return self._use(lambda session: session.jobs(ids))

    def match(self, prefix: str, limit: int) -> list[str]:
        job_id = self._jobs.c.id
        query = sa.select(job_id).where(_starts_with(job_id, prefix)).limit(limit)
        return [found for (found,) in self._select(query)]

    def counts(self) -> dict[str, dict[State, int]]:
        j = self._jobs.c
        states: tuple[State, ...] = ("queued", "delayed", "running", *ENDED)
        query = sa.union_all(
            *(
                sa.select(j.queue, sa.literal(state), sa.func.count())
                .where(in_state(self._jobs, self.dialect, state, stored))
                .group_by(j.queue)
                for state in states
                for stored in stored_states(state)
            )
        )
        counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
        for queue, state, count in self._select(query):
            counts[queue][state] += count
        return {queue: dict(sizes) for queue, sizes in counts.items()}

    def fair_keys(self, limit: int) -> dict[str, FairKeys]:
        self._let_due_jobs_join()
        found = {}
        heads = earliest_per_queue(self._jobs, RANKED, self.dialect)
        for (queue,) in self._select(sa.select(heads.c.queue), planned=True):
            if rows := self._select(self._sql().lines.keys, range_of(queue) | {"most": limit}):
                found[queue] = FairKeys({key: int(size) for key, size, _ in rows}, rows[0][2])
        return found

    def counts_quickly(self) -> bool:
        beyond = sa.select(self._jobs.c.id).offset(_QUICK_COUNT).limit(1)
        return not self._select(beyond)

    def labels(self, prefix: str) -> dict[str, int]:
        label = self._jobs.c.label
        query = sa.select(label, sa.func.count()).where(_starts_with(label, prefix)).group_by(label)
        return dict(self._select(query))

    def browse(
        self,
        state: State,
        offset: int,
        limit: int,
        *,
        queue: str | None = None,
        label: str | None = None,
        mark: tuple[int, str] | None = None,
    ) -> tuple[list[str], int]:
        if state == "queued":
            self._let_due_jobs_join(queue)
        window = Window(self._sql(), self.dialect, state, queue, label)
        ids = self.link.run(
            lambda connection: window.read(connection, offset, limit, mark),
            atomic=self.dialect.plans_by_statistics,
        )
        return ids, len(ids)

    def glance(self, ids: Collection[str]) -> dict[str, tuple[str, float]]:
        j = self._jobs.c
        query = sa.select(j.id, j.title, j.due).where(self.dialect.listed(j.id, "ids"))
        lists = chunks(ids, LONGEST_LIST)
        rows = (row for some in lists for row in self._select(query, {"ids": some}, planned=True))
        return {job_id: (title, due) for job_id, title, due in rows}

    def purge(self) -> bool:
        self._use_wal()  # Each worker calls this, also one whose jobs are in Redis.
        jobs, records, _ = self._sql().tables
        clock = self.dialect.clock
        most = self._delete_some(records.c.name, records.c.expires <= clock)
        for state in KEPT:
            heads = earliest_per_queue(jobs, state, self.dialect)
            for (queue,) in self._select(sa.select(heads.c.queue).where(heads.c.due <= clock)):
                expired = (jobs.c.state == state) & (jobs.c.queue == queue) & (jobs.c.due <= clock)
                most = max(most, self._delete_some(jobs.c.id, expired))
        return most == _PURGE

    def connection_of(self, session: Session) -> sa.Connection:
        """The connection that one of the app's sessions has to this database."""
        connection = session.connection(bind_arguments={"bind": self.link.app_engine})
        if self.dialect.has_hints and isinstance(session.bind, sa.Connection):
            self.link.hints.watch_next_commit(session, connection)
        return connection

    def tables_at_home(self, connection: sa.Connection) -> Tables:
        """The tables that the queue really uses, with their schema. See `home.py`."""
        return self._sql(connection).tables

    def insert_once(self, name: str, within: sa.Connection) -> bool:
        with self.link.joining(within):
            home, sql = self._find_home(within)
            tenant = once.tenant_of(within, self.dialect, home, self.tables.once)
            return once.insert_key(self.link, sql, tenant, name, within)

    def prune_once(self, age: float) -> int:
        keys, total = self._sql().tables.once.c, 0
        while deleted := self._delete_some(keys.name, keys.created < self.dialect.clock - age):
            total += deleted
        return total

    def listen(self, wake: Callable[[str], None], stop: threading.Event) -> None:
        self._use_wal()
        self.dialect.listen(self.link.connect, wake, stop)

    def risks(self) -> list[Risk]:
        schema = self._jobs.schema
        try:
            return self.dialect.risks(self.link.connect, schema)
        except sa.exc.DBAPIError as error:
            raise self.link.explain(error) from error

    def close(self) -> None:
        self.link.close()

    def _turns(self, connection: sa.Connection, queue: str) -> Turns:
        return Turns(connection, self._sql(connection), self.dialect, queue)

    def _let_due_jobs_join(self, queue: str | None = None) -> None:
        """Claims do this too, but a queue may have no worker."""
        deadline = time.monotonic() + PAGE_PATIENCE
        heads = earliest_per_queue(self._jobs, POSTPONED, self.dialect).c
        query = sa.select(heads.queue).where(heads.due <= self.dialect.clock)
        names = [name for (name,) in self._select(query, planned=True) if queue in (None, name)]

        def join(connection: sa.Connection) -> bool:
            return self._turns(connection, names[-1]).let_due_jobs_join()

        while names and time.monotonic() < deadline:
            if not self.link.run(join, atomic=True):
                names.pop()

    def _use_wal(self) -> None:
        """If the file is locked just now, a later call makes the switch."""

        def switch(connection: sa.Connection) -> bool:
            return switch_to_wal(connection.connection.dbapi_connection, patience=0)

        if self._needs_wal:
            self._needs_wal = not self.link.run(switch)

    @property
    def _jobs(self) -> sa.Table:
        return self._sql().tables.jobs

    def _sql(self, connection: sa.Connection | None = None) -> Statements:
        """The first call asks the database where the queue is, on `connection` if there is one."""
        if connection is not None:
            return self._find_home(connection)[1]
        if self._found and self._found[0].is_certain:
            return self._found[1]
        return self.link.run(self._find_home)[1]

    def _find_home(self, connection: sa.Connection) -> tuple[Home, Statements]:
        if not (self._found and self._found[0].is_certain):
            home = self._finder.find(connection)
            tables = self.tables.in_schema(home.schema)
            self._found = home, Statements(tables, self.dialect, self.link.app_engine)
        return self._found

    def _use(
        self,
        work: Callable[[SqlSession], T],
        *,
        atomic: bool = False,
        within: sa.Connection | None = None,
    ) -> T:
        def run(connection: sa.Connection) -> T:
            return work(SqlSession(connection, self._sql(connection), self.dialect, locking=atomic))

        if within is None:
            return self.link.run(run, atomic=atomic)
        try:
            self.dialect.join(within)
            return run(within)
        except sa.exc.DBAPIError as error:
            self.link.raise_for_the_app(error, within)

    def _select(
        self, query: sa.Executable, values: dict[str, Any] | None = None, *, planned: bool = False
    ) -> Sequence[Any]:
        """A `planned` query needs the planner settings that come with a transaction."""
        return self.link.run(
            lambda connection: connection.execute(query, values).all(),
            atomic=planned and self.dialect.plans_by_statistics,
        )

    def _delete_some(self, key: sa.Column[str], condition: sa.ColumnElement[bool]) -> int:
        """Delete a bounded number of rows, and take no write lock if there are none."""
        keys = [found for (found,) in self._select(sa.select(key).where(condition).limit(_PURGE))]
        if keys:
            delete = key.table.delete().where(key.in_(keys), condition)
            self.link.run(lambda connection: connection.execute(delete), atomic=True)
        return len(keys)


def _starts_with(column: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
    return (column >= prefix) & (column < prefix + _AFTER_ALL)
