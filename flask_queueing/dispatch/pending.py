"""A dispatch on its way from the caller into a store."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..app.connections import Connection
from ..app.drafts import Draft
from ..app.transaction import GoesAhead
from ..format.plans import Plan
from ..format.stored import NewJob
from ..rules.departures import REMEMBERED_FOR, state_in_store
from ..support.ids import time_of
from .outbox import Outbox

_UNDER_WAY = ("queued", "delayed", "running")


@dataclass(slots=True)
class Whereabouts:
    """Where one dispatch is. Its handle reads its state from here."""

    id: str
    connection: Connection
    known_state: str | None = "pending"  # None while the store is the one to ask
    outbox_key: str = ""
    _last_seen: float = 0  # when it was last known to be in the store

    def state(self) -> str:
        if self.known_state:
            return self.known_state
        asked_at, last_seen = time.time(), self._last_seen or time_of(self.id)
        if self.outbox_key and Outbox(self.connection).holds(self.outbox_key):
            state: str | None = "queued"
        else:
            state = state_in_store(self.connection.driver, self.id)
        if state is not None:
            self._last_seen = asked_at if state in _UNDER_WAY else last_seen
            return state
        if asked_at - last_seen > REMEMBERED_FOR:
            return "unknown"  # If it was cancelled or deleted, the store has forgotten that by now.
        self.known_state = "done"
        return "done"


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
