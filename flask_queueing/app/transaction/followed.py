"""One of the app's transactions, and the items that wait for it to end."""

import logging
import threading
import weakref
from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import sqlalchemy as sa

from .writes import Writes

log = logging.getLogger("flask_queueing")


class GoesAhead(Enum):
    """Which endings of the transaction let a deferred item go ahead."""

    ON_COMMIT = auto()
    UNLESS_WORK_IS_LOST = auto()  # also if the session ends with no write and no rollback
    ALWAYS = auto()
    HELD = auto()  # always, and sooner if `send_held` is called

    @property
    def survives_rollback(self) -> bool:
        return self in (GoesAhead.ALWAYS, GoesAhead.HELD)


class Ending(Enum):
    COMMIT = auto()
    ROLLBACK = auto()
    CLOSE = auto()  # Nobody has asked for either of the others.


class Deferred(Protocol):
    """Something that waits for a transaction to end."""

    name: str
    goes_ahead: GoesAhead


class CommitHandler(Protocol):
    """Acts on the deferred items as their transaction ends."""

    def stage(self, transaction: "Followed", items: list[Any]) -> None:
        """Write into the transaction that is about to commit."""

    def deliver(self, items: list[Any]) -> None:
        """Finish what `stage` began, now that the transaction has committed."""

    def send(self, items: list[Any]) -> None:
        """Act on items that go ahead without a commit."""

    def drop(self, items: list[Any]) -> None: ...

    def is_lent_by_a_test(self, connection: sa.Connection) -> bool:
        """Whether its transaction wraps a whole test, and so will never commit."""


@dataclass(slots=True)
class _Waiting:
    item: Deferred
    depth: int  # that of the savepoint whose rollback would drop it
    is_staged: bool

    @property
    def is_held(self) -> bool:
        return self.item.goes_ahead is GoesAhead.HELD and not self.is_staged


class _Thread(threading.local):
    def __init__(self) -> None:
        self.transactions: set[weakref.ref[Followed]] = set()


_thread = _Thread()
# Where many jobs share a thread, each has an object of its own in place of the one above.
_kept_apart: ContextVar[_Thread] = ContextVar("flask_queueing.transactions")


def keep_transactions_apart() -> None:
    """From now on, this context and the others on its thread do not see each other's."""
    _kept_apart.set(_Thread())


def open_in_this_thread() -> "list[Followed]":
    if not (references := _kept_apart.get(_thread).transactions):
        return []
    found = [reference() for reference in list(references)]
    return [transaction for transaction in found if transaction is not None]


class Followed(ABC):
    """What is known about one outermost transaction, of a session or of a plain connection."""

    have_had_items = False  # Something has waited for some transaction of this process.

    def __init__(self) -> None:
        self.writes = Writes()
        self.once_keys: dict[str, Any] = {}  # those that `once` will write with the commit
        self._handler: CommitHandler | None = None
        self._depth = 0  # It goes up and down with the savepoints.
        self._waiting: list[_Waiting] = []
        self._neighbours = _kept_apart.get(_thread).transactions
        self._neighbours.add(weakref.ref(self, self._neighbours.discard))

    @abstractmethod
    def has_uncommitted(self) -> bool:
        """Whether a job that is dispatched now has to wait for the commit."""

    @abstractmethod
    def connections_with_writes(self) -> list[sa.Connection]:
        """Where a job has to be stored, to commit with the data."""

    @abstractmethod
    def begin(self) -> None:
        """Make sure that it has begun, because otherwise a rollback would go unnoticed."""

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    @property
    def is_rolling_back(self) -> bool:
        return False

    def own_connections(self) -> list[sa.Connection]:
        """Its connections, except one that a session is using inside it."""
        return self.writes.connections

    def defer(self, handler: CommitHandler, item: Deferred, *, is_staged: bool = False) -> None:
        self._handler, Followed.have_had_items = handler, True
        self._waiting.append(_Waiting(item, self._depth, is_staged))

    def send_held(self) -> None:
        held = [each.item for each in self._waiting if each.is_held]
        if held and self._handler:
            self._waiting = [each for each in self._waiting if not each.is_held]
            self._handler.send(held)

    def stage(self) -> None:
        unstaged = [each for each in self._waiting if not each.is_staged]
        if unstaged and self._handler:
            # If this raises, the items still wait, so the data cannot be committed without them.
            self._handler.stage(self, [each.item for each in unstaged])
            for each in unstaged:
                each.is_staged = True

    def begin_savepoint(self) -> None:
        self._depth += 1

    def end_savepoint(self, ending: Ending) -> None:
        """What was deferred inside it passes to the level around it, or is dropped."""
        inside: list[_Waiting] = []
        while self._waiting and self._waiting[-1].depth == self._depth:
            inside.append(self._waiting.pop())
        self._depth -= 1
        dropped = []
        for each in reversed(inside):
            if ending is Ending.COMMIT:
                self._waiting.append(_Waiting(each.item, self._depth, each.is_staged))
            elif each.item.goes_ahead.survives_rollback:
                self._waiting.append(_Waiting(each.item, self._depth, is_staged=False))
            else:
                dropped.append(each.item)
        self._drop(dropped, ending)

    def pass_on(self, handler: CommitHandler, outer: "Followed") -> None:
        """This has committed into another transaction, so its items wait for that one now."""
        for each in self._waiting:
            outer.defer(handler, each.item, is_staged=each.is_staged)
        self._waiting.clear()

    def end(self, ending: Ending, *, lost_work: bool = True) -> None:
        self._neighbours.discard(weakref.ref(self))
        items = [each.item for each in self._waiting]
        self._waiting.clear()
        if not (items and self._handler):
            return
        if ending is Ending.COMMIT:
            self._handler.deliver(items)
            return
        allowed = {GoesAhead.ALWAYS, GoesAhead.HELD}
        if ending is Ending.CLOSE and not lost_work:
            allowed.add(GoesAhead.UNLESS_WORK_IS_LOST)
        self._drop([item for item in items if item.goes_ahead not in allowed], ending)
        self._handler.send([item for item in items if item.goes_ahead in allowed])

    def _drop(self, items: list[Deferred], ending: Ending) -> None:
        if not (items and self._handler):
            return
        self._handler.drop(items)
        if ending is Ending.CLOSE:
            log.warning(
                "Dropped %s: the session ended without a commit. Call db.session.commit().",
                ", ".join(dict.fromkeys(item.name for item in items)),
            )
