"""A dispatch on its way from the caller into a store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..app.connections import Connection
from ..app.drafts import Draft
from ..app.transaction import GoesAhead
from ..format.plans import BATCH, CANCELLED_CHAIN, CHAIN, BatchRecord, ChainRecord, Plan
from ..format.stored import NewJob
from .outbox import Outbox


@dataclass(slots=True)
class Whereabouts:
    """Where one dispatch is. Its handle reads its state from here."""

    id: str
    connection: Connection
    unstored: str | None = "pending"  # This is its state, until the store is the one to ask.
    outbox_key: str = ""

    def state(self) -> str:
        if self.unstored:
            return self.unstored
        if self.outbox_key and Outbox(self.connection).holds(self.outbox_key):
            return "queued"
        driver = self.connection.driver
        if job := driver.jobs([self.id]).get(self.id):
            return job.state
        if batch := driver.get(BATCH + self.id, BatchRecord):
            return batch.state
        if chain := driver.get(CHAIN + self.id, ChainRecord):
            return "failed" if chain.failed else "running"
        return "cancelled" if driver.get(CANCELLED_CHAIN + self.id, bool) else "done"


@dataclass(slots=True)
class PendingDispatch:
    """A dispatch that waits for a transaction to end."""

    name: str
    goes_ahead: GoesAhead
    whereabouts: Whereabouts
    draft: Draft
    plan: Plan | None  # None until its new models have their keys


@dataclass(slots=True)
class PendingCall:
    """A function that waits for a commit."""

    name: str
    call: Callable[[], object]
    goes_ahead: GoesAhead = GoesAhead.ON_COMMIT


@dataclass(slots=True)
class DispatchGroup:
    """Plans that go to one connection together."""

    connection: Connection
    plans: list[Plan] = field(default_factory=list)
    whereabouts: list[Whereabouts] = field(default_factory=list)
    duplicates: list[NewJob] | None = None  # None until the plans are stored
    outbox_key: str = ""


def group_by_connection(items: Iterable[PendingDispatch | PendingCall]) -> list[DispatchGroup]:
    groups: dict[Connection, DispatchGroup] = {}
    for item in items:
        if isinstance(item, PendingDispatch):
            connection = item.whereabouts.connection
            group = groups.setdefault(connection, DispatchGroup(connection))
            group.plans.append(item.plan or item.draft.build())
            group.whereabouts.append(item.whereabouts)
    return list(groups.values())
