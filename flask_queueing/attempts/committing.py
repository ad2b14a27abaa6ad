"""Committing an attempt's writes together with entries in its job's commit log."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ..app import transaction
from ..app.connections import Connection
from ..app.logs import log_stores
from ..app.runtime import Runtime
from ..drivers.base import Driver
from ..drivers.sql import SqlDriver
from ..drivers.sql.link import is_outage
from ..errors import StepError, StoreUnavailable
from ..format.log_entries import Checkpoint, LogEntry, Receipt
from ..format.outcomes import Committable, LogSummary, Outcome, Returned
from ..format.status import JobStatus
from ..format.stored import StoredJob
from ..jobs.interrupts import NeedsToRunAlone, Stop
from ..rules.commit_log import CommitLog, last_start, log_key
from .interrupting import stop_if_interrupted

_PAUSE_IN_OUTAGE = 0.5


class LoggedCommits:
    """Makes the commits of one attempt that must happen exactly once."""

    def __init__(
        self, runtime: Runtime, connection: Connection, job: StoredJob, status: JobStatus
    ) -> None:
        self._runtime = runtime
        self._joins_writes = connection.is_durable
        self._token = job.token
        self._follows = last_start(status)
        self.log = CommitLog(job.id, log_stores(runtime, connection))
        self.unsaved: list[Checkpoint] = []  # These go with the next commit.
        self.unawaited_step: str | None = None
        self._stop: Stop | None = None

    def stop(self, outcome: Outcome) -> NoReturn:
        """End the attempt. It commits nothing more, whatever its `except` or `finally` does."""
        self._stop = Stop(outcome)
        raise self._stop

    def check_may_go_on(self) -> None:
        if self._stop:
            raise self._stop
        if self.unawaited_step:
            raise StepError(
                f"The step {self.unawaited_step!r} is async, and has not been awaited. Steps go "
                "one after another: await each at once, in an async def handle()."
            )

    def stop_if_settled(self) -> None:
        """End the attempt if the log shows that its work is done, or that its claim is gone."""
        if receipt := self.log.receipt(self._follows):
            self.stop(receipt.outcome)
        if self.log.bars(self._token):
            self.stop(Returned())

    def revoke(self) -> Receipt | None:
        return self.log.revoke(self._token, self._follows)

    def commit_ending(self, outcome: Committable) -> bool:
        """Make the attempt's final commit. False if it had no writes, and so needs no receipt."""
        entries = self._numbered(Receipt(outcome, self._follows))
        if added_to := self._commit_with_writes(entries):
            self._note(entries, added_to)
        elif self.unsaved:
            self.commit_checkpoint()
        return bool(added_to)

    def commit_checkpoint(self, *checkpoints: Checkpoint) -> list[Driver]:
        """Returns the stores that have got the entries."""
        entries = self._numbered(*checkpoints)
        if not (added_to := self._commit_with_writes(entries)):
            added_to = [self.log.stores[0]]
            for entry in entries:
                self._add(entry, added_to[0])
                self._note([entry], added_to)
        else:
            self._note(entries, added_to)
        return added_to

    def _numbered(self, *new: Receipt | Checkpoint) -> list[Receipt | Checkpoint]:
        entries = [*self.unsaved, *new]
        for number, entry in enumerate(entries, start=self.log.last_number + 1):
            entry.token, entry.number, entry.at = self._token, number, time.time()
        return entries

    def _commit_with_writes(self, entries: list[Receipt | Checkpoint]) -> list[Driver]:
        """Commit the session, with a copy of the entries in each database that it wrote to."""
        self.check_may_go_on()
        stop_if_interrupted()
        added_to: list[Driver] = []
        if (session := self._runtime.session()) is None:
            return added_to
        if not self._joins_writes:
            session.commit()
            return added_to

        def add_entries(tables: SqlDriver, connection: sa.Connection) -> None:
            for skip, entry in enumerate(entries):
                self._add(entry, tables, skip, within=connection)
            added_to.append(tables)

        try:
            _commit_with_copies(self._runtime, session, entries, add_entries)
        except Exception as error:
            if added_to and is_outage(error):
                session.rollback()
                self._stop_after_lost_answer()
            raise
        return added_to

    def _add(self, entry: LogEntry, store: Driver, skip: int = 0, **where: Any) -> None:
        while not self.log.try_to_add(entry, store, skip, **where):
            checkpoints = self.log.steps.size
            has_grown = self.log.load()
            self.stop_if_settled()
            if not has_grown or self.log.steps.size != checkpoints:
                self.stop(Returned())  # Another attempt has got further, so this one starts over.

    def _note(self, entries: list[Receipt | Checkpoint], stores: list[Driver]) -> None:
        self.unsaved = []
        for entry in entries:
            for store in stores:
                self.log.note_added(entry, store)
            self.log.note_committed(entry)

    def _stop_after_lost_answer(self) -> None:
        """The connection broke during the commit, and only the log can say which came first.

        This returns if the commit had no effect.
        """
        checkpoints = self.log.steps.size
        while True:
            try:
                receipt = self.revoke()
                break
            except StoreUnavailable:
                time.sleep(_PAUSE_IN_OUTAGE)  # The job's timeout puts an end to this.
        if receipt or self.log.steps.size != checkpoints:
            self.stop(receipt.outcome if receipt else Returned())


class GroupCommit:
    """Makes the one commit of a bulk group, with a receipt for each job.

    A job that has a log never joins a group, so each receipt takes the first place in its log.
    """

    def __init__(self, runtime: Runtime, connection: Connection) -> None:
        self._runtime, self._joins_writes = runtime, connection.is_durable
        self._with_receipt: set[str] = set()
        self._has_committed = False

    def commit(self, jobs: Sequence[tuple[StoredJob, JobStatus, Committable]]) -> None:
        stop_if_interrupted()
        if (session := self._runtime.session()) is None:
            return
        if not self._joins_writes:
            session.commit()
            return
        now = time.time()
        receipts = {
            log_key(job.id, 0): Receipt(end, last_start(status), token=job.token, number=1, at=now)
            for job, status, end in jobs
        }

        def add_receipts(tables: SqlDriver, connection: sa.Connection) -> None:
            if any(receipt.copies > 1 for receipt in receipts.values()):
                # If only one of the databases committed, all the jobs would repeat their writes.
                raise NeedsToRunAlone("writes to a second database", applies_to_all=True)
            self._with_receipt = {job.id for job, _, _ in jobs}
            if not tables.add_records(receipts, within=connection):
                raise NeedsToRunAlone("has been taken over, or has committed before")

        _commit_with_copies(self._runtime, session, list(receipts.values()), add_receipts)
        self._has_committed = True

    def summary(self, job: StoredJob) -> LogSummary | None:
        """After a commit that raised, the job's next attempt reads from its log what happened."""
        if job.id not in self._with_receipt:
            return None
        return LogSummary(size=1, is_plain=self._has_committed)


def _commit_with_copies(
    runtime: Runtime,
    session: Session,
    entries: Sequence[Receipt | Checkpoint],
    add: Callable[[SqlDriver, sa.Connection], None],
) -> None:
    """Commit, and just before that, have `add` put the entries into each database written to."""
    served: list[SqlDriver] = []

    def on_writes(engines: set[sa.Engine]) -> None:
        found = [runtime.connections.tables_in(engine) for engine in engines]
        stores = [tables for tables in found if tables]
        for entry in entries:
            # A database without the queue's tables gets no copy. A receipt then never counts,
            # and the job is repeated. A checkpoint has to count, or its job would never end.
            entry.copies = len(found if isinstance(entry, Receipt) else stores)
        for tables in stores:
            if tables not in served:
                add(tables, tables.connection_of(session))
                served.append(tables)

    transaction.commit_and_report(session, on_writes)
