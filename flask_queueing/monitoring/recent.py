"""The latest attempts. A finished job leaves the store, so this is its only trace.

They are kept in a ring of pages, so that adding a few does not rewrite them all.
"""

import time

from msgspec import Struct

from ..drivers.base import Driver, Transaction
from ..format.outcomes import Ending
from ..format.payload import Payload
from ..format.readable import models_of
from ..format.stored import StoredJob

_PAGE, _PAGES = 100, 10
KEPT = _PAGE * _PAGES
HEAD = "metrics:latest"
_KEEP_FOR = 7 * 86400


class Recent(Struct, array_like=True, gc=False):
    """One attempt, as the dashboard lists it."""

    id: str
    name: str
    models: str  # "Order:42 User:7"
    queue: str
    outcome: str
    ended: float
    seconds: float
    error: str

    @classmethod
    def of(cls, job: StoredJob, payload: Payload, ending: Ending) -> "Recent":
        kind, error = ending.kind, str(ending.failure or "")[:200]
        ended = ending.started + ending.seconds if ending.started else time.time()
        models = " ".join(models_of(payload))[:255]  # A claim leaves the title behind, for speed.
        return cls(job.id, payload.name, models, job.queue, kind, ended, ending.seconds, error)

    @property
    def title(self) -> str:
        return f"{self.name} {self.models}"


class _Page(Struct):
    number: int = 0
    entries: list[Recent] = []


def append(tx: Transaction, entries: list[Recent]) -> None:
    head = tx.get(HEAD, _Page) or _Page()
    head.entries += entries
    while len(head.entries) > _PAGE:
        tx.put(
            f"{HEAD}:{head.number % _PAGES}", _Page(head.number, head.entries[:_PAGE]), _KEEP_FOR
        )
        head = _Page(head.number + 1, head.entries[_PAGE:])
    tx.put(HEAD, head, _KEEP_FOR)


def read(driver: Driver) -> list[Recent]:
    """Latest first."""
    entries = (entry for page in driver.records(HEAD, _Page).values() for entry in page.entries)
    return sorted(entries, key=lambda entry: (entry.ended, entry.id), reverse=True)[:KEPT]
