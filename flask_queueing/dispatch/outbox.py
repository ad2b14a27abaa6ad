"""The outbox: plans that wait in the app's own transaction until they can reach their store.

That is the way for jobs on Redis or at `QUEUE_DATABASE_URL`, for jobs whose data is in another
bind, and for unique jobs on a database server. The dispatcher forwards an entry right after the
commit. If it cannot, or dies, a worker does. The store keeps a receipt for each entry, so
forwarding one twice queues it once.
"""

import base64
import logging
import time
import zlib
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from ..app.connections import Connection
from ..drivers.base import Transaction
from ..drivers.sql import SqlDriver
from ..errors import StoreUnavailable
from ..format.payload import encode
from ..format.plans import Plan
from ..format.stored import NewJob
from ..rules.departures import note_duplicate
from ..rules.enqueueing import start
from ..support.ids import new_id, time_of
from .damaged import set_aside

log = logging.getLogger("flask_queueing")

PREFIX = "outbox:"  # of the entries for Redis
SQL_PREFIX = "sql-outbox:"  # of the entries for the default bind's own queue
OWN_DATABASE_PREFIX = "db-outbox:"  # of the entries for `QUEUE_DATABASE_URL`
_BESIDE_ITS_STORE = ":local"  # Such an entry goes as its jobs are stored, and needs no receipt.
_RECEIPT_TTL = 30 * 86400  # while its entry may still be in the outbox
_SPENT_RECEIPT_TTL = 600  # after its entry is removed, for a worker that had read the entry already
_COMPRESS_ABOVE = 100_000  # MySQL limits the size of a statement.
_WAIT_FOR_OTHER_COMMITS = 10  # seconds

Place = tuple[SqlDriver, sa.Connection | None]


class Entry(Struct, omit_defaults=True):
    """The plans of one commit. Each database that the commit wrote to has a copy."""

    created: float
    steps: list[Plan]
    databases: int = 1


class Outbox:
    """Holds plans in the app's databases until they have reached one connection's store."""

    def __init__(self, connection: Connection) -> None:
        assert connection.outbox_tables is not None
        self._databases = connection.outbox_tables
        self._store = connection.driver
        self._prefix = prefix_for(connection)
        # On SQL, a receipt is in a table that can hold entries too.
        self._receipt_prefix = "" if self._prefix == PREFIX else "forwarded:"
        self._removed: deque[str] = deque()  # Their receipts are shortened with the next forward.

    def put(self, plans: Sequence[Plan], places: Sequence[Place] = (), databases: int = 1) -> str:
        """Without `places`, the entry goes into the default bind, in a transaction of its own."""
        places = places or [(self._databases.default, None)]
        key = self._prefix + new_id()
        if [tables for tables, _ in places] == [self._store]:
            key += _BESIDE_ITS_STORE
        data = encode(Entry(time.time(), list(plans), databases))
        value: object = msgspec.Raw(data)
        if len(data) > _COMPRESS_ABOVE:
            value = base64.b64encode(zlib.compress(data, 1)).decode()
        # Two connections that reach the same tables would wait for each other's copy.
        for tables, within in dict(places).items():
            tables.transact(lambda tx: tx.put(key, value), within)
        return key

    def holds(self, key: str) -> bool:
        return any(tables.read([key]) for tables in self._databases)

    def forward(
        self, entries: dict[str, list[Plan]], *, by_dispatcher: bool = False
    ) -> list[NewJob]:
        """Queue entries in the store. Returns the jobs that were skipped as duplicates."""
        spent = []
        with suppress(IndexError):
            while True:
                spent.append(self._removed.popleft())

        def work(tx: Transaction) -> list[NewJob]:
            tx.load(map(self._proof_of, entries))
            fresh = [key for key in entries if self._take(tx, key)]
            for key in spent:
                tx.put(self._proof_of(key), True, _SPENT_RECEIPT_TTL)
            duplicates = start(tx, [plan for key in fresh for plan in entries[key]])
            if not by_dispatcher:  # Their handles can learn of it only from the store.
                for job in duplicates:
                    note_duplicate(tx, job)
            return duplicates

        return self._store.transact(work)

    def remove(self, keys: Sequence[str], holders: Sequence[SqlDriver] = ()) -> None:
        """Delete forwarded entries. Name their `holders` to save a look at every database."""
        if not (keys := [key for key in keys if not key.endswith(_BESIDE_ITS_STORE)]):
            return
        for tables in holders or self._databases:
            if found := keys if holders else list(tables.read(keys)):
                tables.transact(partial(_delete, found))
        self._removed.extend(keys)

    def waiting(self, limit: int) -> dict[str, list[Plan]]:
        """Up to `limit` entries that are ready to be forwarded."""
        entries: dict[str, Entry] = {}
        copies: Counter[str] = Counter()
        for tables in self._databases:
            try:
                found = self._entries_in(tables, limit)
            except StoreUnavailable:
                if tables is self._databases.default:
                    raise
                continue  # A bind that is down must not hold up the others.
            entries |= found
            copies.update(found.keys())
        ready = [key for key in sorted(entries) if _is_ready(entries[key], copies[key])]
        return {key: _plans_of(entries[key]) for key in ready[:limit]}

    def _proof_of(self, key: str) -> str:
        """The record in the store that tells whether an entry has been forwarded."""
        return key if key.endswith(_BESIDE_ITS_STORE) else self._receipt_prefix + key

    def _take(self, tx: Transaction, key: str) -> bool:
        """Mark an entry as forwarded. False if it was so already."""
        proof = self._proof_of(key)
        exists = tx.get(proof, msgspec.Raw) is not None
        if key.endswith(_BESIDE_ITS_STORE):
            tx.delete(key)
            return exists
        if not exists:
            tx.put(proof, True, _RECEIPT_TTL)
        return not exists

    def _entries_in(self, tables: SqlDriver, limit: int) -> dict[str, Entry]:
        entries = {}
        for key, raw in tables.scan(self._prefix, limit).items():
            try:
                entries[key] = _read(raw)
            except (msgspec.DecodeError, ValueError, zlib.error):
                set_aside(tables, key, raw)
        return entries


def prefix_for(connection: Connection) -> str:
    """Each store has its own, so that no worker takes an entry to the wrong one."""
    if not connection.relays_elsewhere:
        return SQL_PREFIX
    return OWN_DATABASE_PREFIX if isinstance(connection.driver, SqlDriver) else PREFIX


def oldest_entry_time(database: SqlDriver, prefix: str = PREFIX) -> float | None:
    """When the entry that has waited longest was written."""
    return next((time_of(key.removeprefix(prefix)) for key in database.scan(prefix, 1)), None)


def _read(raw: bytes) -> Entry:
    if raw.startswith(b'"'):
        raw = zlib.decompress(base64.b64decode(raw[1:-1]))
    return msgspec.json.decode(raw, type=Entry)


def _is_ready(entry: Entry, copies: int) -> bool:
    """Databases commit one by one, and a job must not start before all of its data is there.

    If the others never commit, the job still runs, for the data that did.
    """
    return copies >= entry.databases or time.time() - entry.created > _WAIT_FOR_OTHER_COMMITS


def _plans_of(entry: Entry) -> list[Plan]:
    waited = max(time.time() - entry.created, 0)
    return [
        replace(plan, delay=max(plan.delay - waited, 0)) if isinstance(plan, NewJob) else plan
        for plan in entry.steps
    ]


def _delete(keys: Sequence[str], tx: Transaction) -> None:
    tx.delete(*keys)
