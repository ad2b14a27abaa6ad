"""Committing an attempt's writes together with an entry in its job's commit log."""

import time

import sqlalchemy as sa
from sqlalchemy.orm import Session

from ..app import transaction
from ..app.runtime import Runtime
from ..drivers.sql.driver import SqlDriver
from ..drivers.sql.link import is_outage
from ..errors import StoreUnavailable
from ..format.log_entries import LogEntry, Receipt
from ..format.outcomes import Done, Failed, Retry, Returned, Skipped
from ..format.status import JobStatus
from ..format.stored import StoredJob
from ..jobs.interrupts import Stop
from ..rules.commit_log import CommitLog, last_start

_PAUSE_IN_OUTAGE = 0.5


class LoggedCommits:
    """Makes the commits of one attempt that must happen exactly once."""

    def __init__(self, runtime: Runtime, job: StoredJob, status: JobStatus) -> None:
        self._runtime = runtime
        self._token = job.token
        self._follows = last_start(status)
        self.log = CommitLog(job.id, runtime.connections.all_tables())

    def stop_if_settled(self) -> None:
        """End the attempt if the log shows that its work is done, or that its claim is gone."""
        if receipt := self.log.receipt(self._follows):
            raise Stop(receipt.outcome)
        if self.log.bars(self._token):
            raise Stop(Returned())

    def revoke(self) -> Receipt | None:
        return self.log.revoke(self._token, self._follows)

    def commit_ending(self, session: Session, outcome: Done | Skipped | Retry | Failed) -> bool:
        """Make the attempt's final commit. False if it had no writes, and so needs no receipt."""
        receipt = Receipt(self._token, time.time(), outcome, self._follows)
        added_to: list[SqlDriver] = []

        def add_receipt(engines: set[sa.Engine]) -> None:
            found = [self._runtime.connections.tables_in(engine) for engine in engines]
            # A database without the queue's tables gets no copy, so such a commit never counts.
            receipt.copies = len(found)
            for tables in filter(None, found):
                if tables not in added_to:
                    self._add(receipt, tables, session)
                    added_to.append(tables)

        try:
            transaction.commit_and_report(session, add_receipt)
        except Exception as error:
            if added_to and is_outage(error) and self._did_commit_after_all(session):
                return True
            raise
        for tables in added_to:
            self.log.note_added(receipt, tables)
        return bool(added_to)

    def _add(self, entry: LogEntry, tables: SqlDriver, session: Session) -> None:
        while not self.log.try_to_add(entry, tables, within=tables.connection_of(session)):
            has_grown = self.log.load()
            self.stop_if_settled()
            if not has_grown:
                raise Stop(Returned())  # The place is taken by an entry that has since gone.

    def _did_commit_after_all(self, session: Session) -> bool:
        """The connection broke during the commit. Only the log can say which came first."""
        session.rollback()
        while True:
            try:
                return self.revoke() is not None
            except StoreUnavailable:
                time.sleep(_PAUSE_IN_OUTAGE)  # The job's timeout puts an end to this.
