"""Outbox entries that can never be forwarded. Left in place, they would hold up the others."""

import logging
from collections.abc import Iterator

from ..drivers.base import Risk, Transaction
from ..drivers.sql import SqlDriver
from ..support.text import plural

log = logging.getLogger("flask_queueing")

_PREFIX = "damaged-outbox:"
_COUNT_UP_TO = 500


def set_aside(tables: SqlDriver, key: str, raw: bytes) -> None:
    name = _PREFIX + key.partition(":")[2]

    def work(tx: Transaction) -> None:
        tx.put(name, raw.decode(errors="backslashreplace"))
        tx.delete(key)

    tables.transact(work)
    log.error("An outbox entry is damaged. It is kept in queue_records as %s.", name)


def damaged_entries(tables: SqlDriver) -> Iterator[Risk]:
    if keys := list(tables.scan(_PREFIX, _COUNT_UP_TO)):
        yield Risk(
            "damaged-outbox",
            f"The jobs of {plural(len(keys), 'commit')} were never queued, because their "
            f"outbox entries in {tables.address} are damaged, or were refused.",
            f"Read the rows of queue_records whose names start with {_PREFIX!r}, "
            "dispatch their jobs again, and delete the rows.",
        )
