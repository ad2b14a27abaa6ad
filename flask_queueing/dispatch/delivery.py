"""Storing dispatches: inside the app's transaction, after it, or at once."""

import logging
import time
from collections.abc import Sequence
from functools import cache, partial

import sqlalchemy as sa

from ..app.announcements import announce_stored
from ..app.connections import Connection
from ..app.runtime import Runtime
from ..app.transaction import Followed, GoesAhead
from ..attempts.inline import InlineWorker
from ..errors import DispatchError, QueueError, StoreUnavailable, StoreUnreachable
from ..rules.enqueueing import enqueue
from .outbox import Outbox
from .own_locks import lock_holder
from .pending import (
    DispatchGroup,
    Pending,
    PendingCall,
    PendingDispatch,
    PendingWrite,
    by_connection,
)
from .staging import stage_group

log = logging.getLogger("flask_queueing")

_REST_AFTER_OUTAGE = 5  # seconds in which requests leave the outbox to the workers


class Delivery:
    """Takes plans to their stores. The app's transactions call it as they end."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._resting_until: dict[Connection, float] = {}
        self._outbox_of = cache(Outbox)
        self._inline_worker_of = cache(partial(InlineWorker, runtime))

    def stage(self, transaction: Followed, items: Sequence[Pending]) -> None:
        for item in items:
            if isinstance(item, PendingWrite) and item.is_waiting:
                item.write()
                item.is_waiting = False
        dispatches = _dispatches(items)
        for item in dispatches:
            if item.plan is None or item.draft.check_deleted():
                item.plan = item.draft.build()
        for members in by_connection(dispatches):
            group = DispatchGroup.of(members)
            needs_the_commit = not all(item.goes_ahead.survives_rollback for item in members)
            stage_group(group, transaction, needs_the_commit=needs_the_commit)
            is_stored = group.outbox_key or group.duplicates is not None
            for item in members:
                item.group = group if is_stored else None

    def deliver(self, items: Sequence[Pending]) -> None:
        dispatches = _dispatches(items)
        try:
            for group in dict.fromkeys(item.group for item in dispatches if item.group):
                self._finish(group)
        finally:
            self._send_all([item for item in dispatches if item.group is None])
        for item in items:
            if isinstance(item, PendingCall):
                item.call()

    def send(self, items: Sequence[Pending]) -> None:
        self._send_all([item for item in _dispatches(items) if not self._outlived_rollback(item)])

    def drop(self, items: Sequence[Pending]) -> None:
        for item in items:
            if isinstance(item, PendingWrite):
                item.is_waiting = False
            elif isinstance(item, PendingDispatch) and not self._outlived_rollback(item):
                item.whereabouts.known_state = "dropped"

    def is_lent_by_a_test(self, connection: sa.Connection) -> bool:
        if (database := self._runtime.database) is None:
            return False
        return any(connection is database.test_connection(key) for key in [None, *database.binds])

    def send_now(self, items: list[PendingDispatch]) -> None:
        """Store items of one connection or, if the caller is in the way, wait for it to finish."""
        connection = items[0].whereabouts.connection
        holder = None if connection.relays_elsewhere else lock_holder(self._runtime, connection)
        if holder is None:
            group = DispatchGroup.of(items)
            if (holder := self._store(group)) is None:
                self._finish(group)
                return
        for item in items:
            item.goes_ahead, item.group, item.whereabouts.send_held = GoesAhead.ALWAYS, None, None
            holder.defer(self, item)

    def _send_all(self, items: list[PendingDispatch]) -> None:
        """Their `dispatch` has returned long ago. One store's failure must not stop the others."""
        errors: list[QueueError] = []
        for members in by_connection(list(filter(self._has_plan, items))):
            try:
                self.send_now(members)
            except QueueError as error:
                errors.append(error)
                if lost := [item for item in members if item.whereabouts.known_state == "pending"]:
                    self._give_up(lost, error)
        if errors:
            raise errors[0]

    def _has_plan(self, item: PendingDispatch) -> bool:
        try:
            item.plan = item.plan or item.draft.build()
        except DispatchError as error:  # A rollback has taken its new model away.
            self._give_up([item], error)
        return item.plan is not None

    def _give_up(self, items: list[PendingDispatch], error: QueueError) -> None:
        for item in items:
            item.whereabouts.known_state, item.whereabouts.send_held = "dropped", None
        log.error("Dropped %s: %s", ", ".join(dict.fromkeys(item.name for item in items)), error)

    def _outlived_rollback(self, item: PendingDispatch) -> bool:
        """Databases commit one by one. If any has committed the entry, workers will relay it."""
        group, item.group = item.group, None
        if group is None:
            return False
        if group.may_commit_in_part:
            group.may_commit_in_part = False  # One look answers for the whole group.
            if self._may_be_in_the_outbox(group):
                self._tell_handles(group)
        return item.whereabouts.known_state is None

    def _may_be_in_the_outbox(self, group: DispatchGroup) -> bool:
        for tables in group.outbox_tables:
            try:
                if tables.read([group.outbox_key]):
                    return True
            except StoreUnavailable:
                continue  # This is likely to be the one whose commit has failed.
        return False

    def _store(self, group: DispatchGroup) -> Followed | None:
        """Returns the caller's own transaction, if the group turns out to have to wait for it."""
        connection = group.connection
        try:
            group.duplicates = enqueue(connection.driver, group.plans)
        except StoreUnreachable as error:
            if not connection.relays_elsewhere:
                raise
            if holder := lock_holder(self._runtime, connection):
                return holder
            group.outbox_key = self._outbox_of(connection).put(group.plans)
            log.warning("%s The job waits in the outbox.", error)
        return None

    def _finish(self, group: DispatchGroup) -> None:
        """Do what is left for a group that is in its store, or in the outbox."""
        if group.outbox_tables:
            self._forward(group)
        self._tell_handles(group)
        if group.connection.runs_inline:
            self._inline_worker_of(group.connection).drain()

    def _tell_handles(self, group: DispatchGroup) -> None:
        holders = {job.id: job.duplicate_of for job in group.duplicates or ()}
        for whereabouts in group.whereabouts:
            whereabouts.known_state = "duplicate" if whereabouts.id in holders else None
            whereabouts.holder = holders.get(whereabouts.id)
            whereabouts.outbox_key, whereabouts.send_held = group.outbox_key, None
        announce_stored(self._runtime.app, group.plans, group.duplicates or ())

    def _forward(self, group: DispatchGroup) -> None:
        """The jobs are safe in the outbox, so no failure here may reach the caller."""
        connection = group.connection
        if time.monotonic() < self._resting_until.get(connection, 0):
            return
        if not connection.relays_elsewhere and lock_holder(self._runtime, connection):
            return
        outbox = self._outbox_of(connection)
        try:
            group.duplicates = outbox.forward({group.outbox_key: group.plans}, by_dispatcher=True)
            outbox.remove([group.outbox_key], group.outbox_tables)
            group.outbox_key = ""
        except QueueError as error:
            self._resting_until[connection] = time.monotonic() + _REST_AFTER_OUTAGE
            log.warning("%s The job waits in the outbox.", error)


def _dispatches(items: Sequence[Pending]) -> list[PendingDispatch]:
    return [item for item in items if isinstance(item, PendingDispatch)]
