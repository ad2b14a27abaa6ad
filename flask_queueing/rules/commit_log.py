"""A job's commit log, which makes its database writes happen exactly once.

The log is a numbered run of records in the app's own database. An attempt adds an entry inside the
transaction that holds its writes, so the entry exists exactly if the writes were committed. The
entry is a receipt for its final commit, or a checkpoint for a durable step.

Each place in the log can be taken only once. Whoever takes a job away from an attempt first adds a
`Revoked` entry. Then either the attempt's commit came first, and its receipt says that the job is
done, or that commit finds its place taken and is rolled back.

An app with several databases has one run of records in each, and they are read as one log.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from ..drivers.base import Driver
from ..errors import StoreUnavailable
from ..format.log_entries import (
    Checkpoint,
    Closed,
    Committed,
    LogEntry,
    LoopCursor,
    Receipt,
    Revoked,
)
from ..format.outcomes import Cancelled, Done, Failed, LogSummary, Outcome, Skipped
from ..format.status import JobStatus
from .steps import StepHistory

KEEP_REVOKED = 30 * 86400  # for an attempt that was frozen, and wakes up

decode_entry = msgspec.json.Decoder(LogEntry).decode


class CommitLog:
    """What one process knows of one job's log."""

    def __init__(self, job_id: str, stores: Sequence[Driver]) -> None:
        self._job_id = job_id
        self.stores = stores
        self.is_loaded = False
        self._reset()

    def load(self) -> bool:
        """Read the log from the stores. True if it has grown since it was last seen."""
        before, self.is_loaded = self._sizes, True
        self._reset()
        copies: defaultdict[tuple[int, str], list[Receipt | Checkpoint]] = defaultdict(list)
        for store in self.stores:
            for key, raw in store.scan(log_prefix(self._job_id)).items():
                entry = decode_entry(raw)
                self._note_place(entry, store, key)
                if isinstance(entry, Revoked | Closed):
                    self._bars.append(entry)
                else:
                    copies[entry.number, entry.token].append(entry)
        for _, found in sorted(copies.items()):
            # Databases commit one by one. A commit that reached only some of them does not count.
            if len(found) >= max(entry.copies for entry in found):
                self.note_committed(found[0])
        return self._sizes != before

    def try_to_add(self, entry: LogEntry, store: Driver, skip: int = 0, **where: Any) -> bool:
        """False if the place is taken. `skip` counts the entries before it in the same commit."""
        ttl = KEEP_REVOKED if isinstance(entry, Revoked) else None
        return store.add_record(self._next_key(store, skip), entry, ttl, **where)

    def note_added(self, entry: LogEntry, store: Driver) -> None:
        self._note_place(entry, store, self._next_key(store))

    def note_committed(self, entry: Receipt | Checkpoint) -> None:
        if isinstance(entry, Receipt):
            self._receipts.append(entry)
        else:
            self.steps.add(entry)

    def take_outdated_cursors(self, name: str, store: Driver) -> list[str]:
        """The keys of a loop's cursors that are not needed, so that a long loop takes no space.

        The first stays, because it shows that the loop has begun. So do the last two, because the
        latest commit may have reached only some of the databases.
        """
        keys = self._cursor_keys[name, store]
        outdated = keys[1:-2]
        del keys[1:-2]
        return outdated

    def is_up_to_date(self, store: Driver) -> bool:
        """Outdated cursors leave gaps, where a late attempt would otherwise find a free place."""
        latest = store.scan(log_prefix(self._job_id), 1, reverse=True)
        return all(key < self._next_key(store) for key in latest)

    def revoke(self, token: str, follows: float) -> Receipt | None:
        """Stop an attempt from committing. If it has committed already, return its receipt."""
        self.load()
        for store in self.stores:
            while not self.receipt(follows):
                if self.try_to_add(Revoked(token), store):
                    self.note_added(Revoked(token), store)
                    self._bars.append(Revoked(token))
                    break
                if not self.load():
                    raise StoreUnavailable("A job's commit log is still being written.")
        return self.receipt(follows)

    def receipt(self, follows: float) -> Receipt | None:
        """The receipt of the attempt that `follows` names, or of any that has ended the job."""
        for receipt in self._receipts:
            if receipt.follows == follows or isinstance(receipt.outcome, Done | Skipped):
                return receipt
        return None

    def bars(self, token: str) -> bool:
        return Revoked(token) in self._bars or Closed() in self._bars

    def summary(self, token: str, outcome: Outcome, status: JobStatus) -> LogSummary | None:
        if not self._sizes:
            return None
        steps = self.steps
        needs_undoing = isinstance(outcome, Failed | Cancelled) and not steps.is_undone(status)
        return LogSummary(
            size=max(self._sizes.values()),
            is_plain=not (self._bars or self._cursor_keys or steps.has_gathered),
            has_steps=steps.size > 0,
            made_progress=steps.has_checkpoint_by(token),
            undos=steps.undos() if needs_undoing else (),
        )

    def _reset(self) -> None:
        self.steps = StepHistory()
        self.last_number = 0
        self._sizes: dict[Driver, int] = {}
        self._receipts: list[Receipt] = []
        self._bars: list[Revoked | Closed] = []
        self._cursor_keys: defaultdict[tuple[str, Driver], list[str]] = defaultdict(list)

    def _note_place(self, entry: LogEntry, store: Driver, key: str) -> None:
        self._sizes[store] = int(key.rpartition(":")[2]) + 1
        if isinstance(entry, Committed):
            self.last_number = max(self.last_number, entry.number)
        if isinstance(entry, LoopCursor):
            self._cursor_keys[entry.name, store].append(key)

    def _next_key(self, store: Driver, skip: int = 0) -> str:
        return log_key(self._job_id, self._sizes.get(store, 0) + skip)


def last_start(status: JobStatus) -> float:
    """This names a job's next attempt. Its number would not, as a retry by hand counts anew."""
    return status.history[-1].started if status.history else 0


def log_prefix(job_id: str) -> str:
    return f"log:{job_id}:"


def log_key(job_id: str, place: int) -> str:
    return f"log:{job_id}:{place:010d}"
