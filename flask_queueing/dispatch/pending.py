"""A dispatch on its way from the caller into a store."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..app.connections import Connection
from ..app.drafts import Draft
from ..app.transaction import GoesAhead
from ..drivers.sql import SqlDriver
from ..format.plans import Plan
from ..format.stored import NewJob
from .whereabouts import Whereabouts


@dataclass(slots=True)
class PendingDispatch:
    """A job, a chain or a batch that has not reached its store."""

    name: str
    whereabouts: Whereabouts
    draft: Draft
    plan: Plan | None  # None until its new models have their keys
    after_commit: bool | None = None  # None waits only if there is something to commit.
    goes_ahead: GoesAhead = GoesAhead.ALWAYS
    group: "DispatchGroup | None" = None  # the one that it was staged in


@dataclass(slots=True)
class PendingCall:
    """A function to call after a commit."""

    name: str
    call: Callable[[], object]
    goes_ahead: GoesAhead = GoesAhead.ON_COMMIT


@dataclass(slots=True)
class PendingWrite:
    """A function that writes in the transaction, just before its commit."""

    name: str
    write: Callable[[], object]
    goes_ahead: GoesAhead = GoesAhead.ON_COMMIT
    is_waiting: bool = True  # False once it has been written, or dropped


Pending = PendingDispatch | PendingCall | PendingWrite


@dataclass(slots=True, eq=False)
class DispatchGroup:
    """Plans that go to one connection together."""

    connection: Connection
    plans: list[Plan] = field(default_factory=list)
    whereabouts: list[Whereabouts] = field(default_factory=list)
    duplicates: list[NewJob] | None = None  # None until the plans are stored
    outbox_key: str = ""
    outbox_tables: list[SqlDriver] = field(default_factory=list)  # those that hold its entry
    may_commit_in_part: bool = False  # Its transaction wrote to several databases.

    @classmethod
    def of(cls, items: list[PendingDispatch]) -> "DispatchGroup":
        """The items have one connection, and their plans."""
        plans = [item.plan for item in items if item.plan is not None]
        return cls(items[0].whereabouts.connection, plans, [item.whereabouts for item in items])


def by_connection(items: list[PendingDispatch]) -> list[list[PendingDispatch]]:
    lists: dict[Connection, list[PendingDispatch]] = {}
    for item in items:
        lists.setdefault(item.whereabouts.connection, []).append(item)
    return list(lists.values())
