"""The outbox: jobs for Redis, first stored in the app's own transaction.

The dispatcher forwards an entry right after the commit. If it cannot, or dies, a worker does.
Redis keeps a receipt for each entry, so forwarding one twice queues it once.
"""

import base64
import logging
import time
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from ..app.connections import Connection
from ..drivers.base import Transaction
from ..drivers.sql import SqlDriver
from ..format.payload import encode
from ..format.plans import Plan
from ..format.stored import NewJob
from ..rules.enqueueing import start
from ..support.ids import new_id, time_of

log = logging.getLogger("flask_queueing")

PREFIX = "outbox:"
_DAMAGED = "damaged-"
_RECEIPT_TTL = 30 * 86400  # while its entry may still be in the outbox
_SPENT_RECEIPT_TTL = 600  # after its entry is removed, for a worker that had read the entry already
_COMPRESS_ABOVE = 100_000  # MySQL limits the size of a statement.


class Entry(Struct):
    """The plans of one commit."""

    created: float
    steps: list[Plan]


class Outbox:
    """Holds plans in the app's database until they have reached a store elsewhere."""

    def __init__(self, connection: Connection) -> None:
        assert connection.tables is not None
        self._database = connection.tables
        self._redis = connection.driver
        self._removed: deque[str] = deque()  # Their receipts are shortened with the next forward.

    def put(self, plans: Sequence[Plan], within: sa.Connection | None = None) -> str:
        key, data = PREFIX + new_id(), encode(Entry(time.time(), list(plans)))
        value: object = msgspec.Raw(data)
        if len(data) > _COMPRESS_ABOVE:
            value = base64.b64encode(zlib.compress(data, 1)).decode()
        self._database.transact(lambda tx: tx.put(key, value), within)
        return key

    def holds(self, key: str) -> bool:
        return bool(self._database.read([key]))

    def forward(self, entries: dict[str, list[Plan]]) -> list[NewJob]:
        """Queue entries in Redis. Returns the jobs that were skipped as duplicates."""
        spent = []
        with suppress(IndexError):
            while True:
                spent.append(self._removed.popleft())

        def work(tx: Transaction) -> list[NewJob]:
            tx.load(entries)
            fresh = [key for key in entries if not tx.get(key, bool)]
            for key in fresh:
                tx.put(key, True, _RECEIPT_TTL)
            for key in spent:
                tx.put(key, True, _SPENT_RECEIPT_TTL)
            return start(tx, [plan for key in fresh for plan in entries[key]])

        return self._redis.transact(work)

    def remove(self, keys: Sequence[str]) -> None:
        self._database.transact(lambda tx: tx.delete(*keys))
        self._removed.extend(keys)

    def waiting(self, limit: int) -> dict[str, list[Plan]]:
        entries = {}
        for key, raw in self._database.scan(PREFIX, limit).items():
            try:
                entries[key] = _read(raw)
            except (msgspec.DecodeError, ValueError, zlib.error):
                self._set_aside(key, raw)
        return entries

    def _set_aside(self, key: str, raw: bytes) -> None:
        """Left in place, a damaged entry would hold up all those behind it."""

        def work(tx: Transaction) -> None:
            tx.put(_DAMAGED + key, raw.decode(errors="backslashreplace"))
            tx.delete(key)

        self._database.transact(work)
        log.error("An outbox entry is damaged. It is kept in queue_records as %s.", _DAMAGED + key)


def _read(raw: bytes) -> list[Plan]:
    if raw.startswith(b'"'):
        raw = zlib.decompress(base64.b64decode(raw[1:-1]))
    entry = msgspec.json.decode(raw, type=Entry)
    waited = max(time.time() - entry.created, 0)
    return [
        replace(plan, delay=max(plan.delay - waited, 0)) if isinstance(plan, NewJob) else plan
        for plan in entry.steps
    ]


def oldest_entry_time(database: SqlDriver) -> float | None:
    """When the entry that has waited longest was written."""
    return next((time_of(key.removeprefix(PREFIX)) for key in database.scan(PREFIX, 1)), None)
