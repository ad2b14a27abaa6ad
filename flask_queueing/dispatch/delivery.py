"""Storing dispatches: inside the app's transaction, after it, or at once."""

import logging
import time
from functools import cache, partial

from sqlalchemy.orm import Session

from ..app import transaction
from ..app.announcements import announce_stored
from ..app.runtime import Runtime
from ..attempts.inline import InlineWorker
from ..errors import StoreUnavailable, StoreUnreachable
from ..rules.enqueueing import enqueue
from .outbox import Outbox
from .pending import DispatchGroup, PendingCall, PendingDispatch, group_by_connection

log = logging.getLogger("flask_queueing")

_REST_AFTER_OUTAGE = 5  # seconds in which requests leave the outbox to the workers

Pending = list[PendingDispatch | PendingCall]


class Delivery:
    """Takes plans to their stores. `transaction` calls it as the app's transactions end."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._resting_until = 0.0
        self._outbox_of = cache(Outbox)
        self._inline_worker_of = cache(partial(InlineWorker, runtime))

    def stage(self, session: Session, items: Pending) -> tuple[list[DispatchGroup], Pending]:
        groups = group_by_connection(items)
        for group in groups:
            connection = group.connection
            if not (connection.joins_transactions and connection.tables):
                continue
            within = connection.tables.connection_of(session)
            if connection.has_outbox:
                group.outbox_key = self._outbox_of(connection).put(group.plans, within)
            else:
                group.duplicates = enqueue(connection.driver, group.plans, within=within)
        return groups, items

    def deliver(self, staged: tuple[list[DispatchGroup], Pending]) -> None:
        groups, items = staged
        for group in groups:
            self.ship(group)
        for item in items:
            if isinstance(item, PendingCall):
                item.call()

    def send(self, items: Pending) -> None:
        self.deliver((group_by_connection(items), items))

    def drop(self, items: Pending) -> None:
        for item in items:
            if isinstance(item, PendingDispatch):
                item.whereabouts.known_state = "dropped"

    def ship(self, group: DispatchGroup) -> None:
        """Do whatever is left to get a group into its store, and tell its handles."""
        if group.outbox_key:
            self._forward(group)
        elif group.duplicates is None:
            self._store(group)
        skipped = {job.id for job in group.duplicates or ()}
        for whereabouts in group.whereabouts:
            whereabouts.known_state = "duplicate" if whereabouts.id in skipped else None
            whereabouts.outbox_key = group.outbox_key
        announce_stored(self._runtime.app, group.plans, group.duplicates or ())
        if group.connection.runs_inline:
            self._inline_worker_of(group.connection).drain()

    def _store(self, group: DispatchGroup) -> None:
        connection = group.connection
        try:
            group.duplicates = enqueue(connection.driver, group.plans)
        except StoreUnreachable as error:
            session = self._runtime.session()
            if not connection.has_outbox or (session and transaction.holds_sqlite_lock(session)):
                raise
            group.outbox_key = self._outbox_of(connection).put(group.plans)
            log.warning("%s The job waits in the outbox.", error)

    def _forward(self, group: DispatchGroup) -> None:
        """The jobs are safe in the outbox, so no failure here may reach the caller."""
        if time.monotonic() < self._resting_until:
            return
        outbox = self._outbox_of(group.connection)
        try:
            group.duplicates = outbox.forward({group.outbox_key: group.plans})
            outbox.remove([group.outbox_key])
            group.outbox_key = ""
        except StoreUnavailable as error:
            self._resting_until = time.monotonic() + _REST_AFTER_OUTAGE
            log.warning("%s The job waits in the outbox.", error)
