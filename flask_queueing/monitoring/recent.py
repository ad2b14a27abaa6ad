"""The latest attempts. A finished job leaves the store, so this is its only trace.

They are kept in a ring of pages, so that adding a few does not rewrite them all.
"""

import time

from msgspec import Struct

from ..drivers.base import Driver, Transaction
from ..message import Body, Stored
from ..outcome import Outcome
from ..readable import models_of

_PAGE, _PAGES = 100, 10
KEPT = _PAGE * _PAGES
HEAD = "metrics:latest"
_KEEP_FOR = 7 * 86400


class Recent(Struct, array_like=True, gc=False):
    id: str
    name: str
    models: str  # "Order:42 User:7"
    queue: str
    outcome: str
    ended: float
    seconds: float
    error: str

    @classmethod
    def of(cls, job: Stored, body: Body, outcome: Outcome) -> "Recent":
        kind, error = outcome.kind, str(outcome.failure or "")[:200]
        if kind == "detached":
            kind = "failed" if error else "done"
        ended = outcome.started + outcome.seconds if outcome.started else time.time()
        models = " ".join(models_of(body))[:255]  # A claim leaves the title behind, for speed.
        return cls(job.id, body.name, models, job.queue, kind, ended, outcome.seconds, error)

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
