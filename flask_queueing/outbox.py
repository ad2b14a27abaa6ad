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

from .drivers.base import Driver, Transaction
from .drivers.sql import SqlDriver
from .enqueue import start
from .message import Message, encode, new_id
from .plans import Step

log = logging.getLogger("flask_queueing")

PREFIX = "outbox:"
_DAMAGED = "damaged-"
_RECEIPT_TTL = 30 * 86400  # while its entry may still be in the outbox
_SPENT_RECEIPT_TTL = 600  # after that, for a relay that had read the entry already
_COMPRESS_ABOVE = 100_000  # MySQL limits the size of a statement.


class Entry(Struct):
    created: float
    steps: list[Step]


class Outbox:
    def __init__(self, database: SqlDriver, redis: Driver) -> None:
        self._database = database
        self._redis = redis
        self._removed: deque[str] = deque()  # Their receipts are shortened with the next forward.

    def put(self, steps: Sequence[Step], within: sa.Connection | None = None) -> str:
        key, data = PREFIX + new_id(), encode(Entry(time.time(), list(steps)))
        value: object = msgspec.Raw(data)
        if len(data) > _COMPRESS_ABOVE:
            value = base64.b64encode(zlib.compress(data, 1)).decode()
        self._database.transact(lambda tx: tx.put(key, value), within)
        return key

    def holds(self, key: str) -> bool:
        return bool(self._database.read([key]))

    def forward(self, entries: dict[str, list[Step]]) -> list[Message]:
        """Queue entries in Redis. Returns the jobs that were skipped as duplicates."""
        spent = []
        with suppress(IndexError):
            while True:
                spent.append(self._removed.popleft())

        def work(tx: Transaction) -> list[Message]:
            tx.load(entries)
            fresh = [key for key in entries if not tx.get(key, bool)]
            for key in fresh:
                tx.put(key, True, _RECEIPT_TTL)
            for key in spent:
                tx.put(key, True, _SPENT_RECEIPT_TTL)
            return start(tx, [step for key in fresh for step in entries[key]])

        return self._redis.transact(work)

    def remove(self, keys: Sequence[str]) -> None:
        self._database.transact(lambda tx: tx.delete(*keys))
        self._removed.extend(keys)

    def waiting(self, limit: int) -> dict[str, list[Step]]:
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


def _read(raw: bytes) -> list[Step]:
    if raw.startswith(b'"'):
        raw = zlib.decompress(base64.b64decode(raw[1:-1]))
    entry = msgspec.json.decode(raw, type=Entry)
    waited = max(time.time() - entry.created, 0)
    return [
        replace(step, delay=max(step.delay - waited, 0)) if isinstance(step, Message) else step
        for step in entry.steps
    ]
