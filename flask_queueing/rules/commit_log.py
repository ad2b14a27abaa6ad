"""A job's commit log, which makes its database writes happen exactly once.

The log is a numbered run of records in the app's own database. An attempt adds an entry inside the
transaction that holds its writes, so the entry exists exactly if the writes were committed.

Each place in the log can be taken only once. Whoever takes a job away from an attempt first adds a
`Revoked` entry. Then either the attempt's commit came first, and its receipt says that the job is
done, or that commit finds its place taken and is rolled back.

An app with several databases has one run of records in each, and they are read as one log.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..drivers.base import Driver
from ..errors import StoreUnavailable
from ..format.log_entries import Closed, LogEntry, Receipt, Revoked
from ..format.outcomes import Done, LogSummary, Skipped
from ..format.status import JobStatus

KEEP_REVOKED = 30 * 86400  # for an attempt that was frozen, and wakes up

decode_entry = msgspec.json.Decoder(LogEntry).decode


class CommitLog:
    """What one process knows of one job's log."""

    def __init__(self, job_id: str, stores: Sequence[Driver]) -> None:
        self._job_id = job_id
        self._stores = stores
        self._sizes: dict[Driver, int] = {}
        self.entries: list[LogEntry] = []

    def load(self) -> bool:
        """Read the log from the stores. True if it has grown since it was last seen."""
        before, self._sizes, self.entries = self._sizes, {}, []
        for store in self._stores:
            if found := store.scan(log_prefix(self._job_id)):
                self._sizes[store] = _place_in(max(found)) + 1
                self.entries += map(decode_entry, found.values())
        return self._sizes != before

    def try_to_add(self, entry: LogEntry, store: Driver, **where: Any) -> bool:
        """False if the next place has been taken. After the commit, call `note_added`."""
        ttl = KEEP_REVOKED if isinstance(entry, Revoked) else None
        return store.add_record(
            log_key(self._job_id, self._sizes.get(store, 0)), entry, ttl, **where
        )

    def note_added(self, entry: LogEntry, store: Driver) -> None:
        self._sizes[store] = self._sizes.get(store, 0) + 1
        self.entries.append(entry)

    def revoke(self, token: str, follows: float) -> Receipt | None:
        """Stop an attempt from committing. If it has committed already, return its receipt."""
        for store in self._stores:
            while not (self.receipt(follows) or self._add_now(Revoked(token), store)):
                if not self.load():
                    raise StoreUnavailable("A job's commit log is still being written.")
        return self.receipt(follows)

    def receipt(self, follows: float) -> Receipt | None:
        """The receipt of the attempt that `follows` names, or of any that has ended the job."""
        receipts = [entry for entry in self.entries if isinstance(entry, Receipt)]
        for receipt in receipts:
            applies = receipt.follows == follows or isinstance(receipt.outcome, Done | Skipped)
            # Databases commit one by one. A commit that reached only some of them does not count.
            same_commit = [other for other in receipts if other.at == receipt.at]
            if applies and len(same_commit) >= max(other.copies for other in same_commit):
                return receipt
        return None

    def bars(self, token: str) -> bool:
        return Revoked(token) in self.entries or Closed() in self.entries

    def summary(self) -> LogSummary | None:
        if not self._sizes:
            return None
        has_revocation = any(isinstance(entry, Revoked | Closed) for entry in self.entries)
        return LogSummary(max(self._sizes.values()), has_revocation)

    def _add_now(self, entry: LogEntry, store: Driver) -> bool:
        if added := self.try_to_add(entry, store):
            self.note_added(entry, store)
        return added


def last_start(status: JobStatus) -> float:
    """This names a job's next attempt. Its number would not, as a retry by hand counts anew."""
    return status.history[-1].started if status.history else 0


def log_prefix(job_id: str) -> str:
    return f"log:{job_id}:"


def log_key(job_id: str, place: int) -> str:
    return f"log:{job_id}:{place:010d}"


def _place_in(key: str) -> int:
    return int(key.rpartition(":")[2])
