"""Deciding when a dispatch is stored: now, or with the app's commit."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

from ..app import transaction
from ..app.connections import Connection
from ..app.drafts import Draft, draft
from ..app.runtime import Runtime
from ..app.transaction import GoesAhead
from ..attempts.direct import DirectCall
from ..errors import DispatchError, checked
from ..format.stored import NewJob
from ..jobs.base import Dispatchable, Job, Queueable
from ..jobs.events import Event
from ..jobs.flows import label_of
from ..jobs.handle import Handle
from ..jobs.options import connection_name
from ..jobs.spec import spec_of
from ..support import units
from .delivery import Delivery
from .listeners import call_after_commit, call_listener
from .pending import DispatchGroup, PendingCall, PendingDispatch, Whereabouts

_CHUNK_JOBS, _CHUNK_BYTES = 1000, 4_000_000
_FLOW_BYTES = 40_000  # what a chain or a batch is taken to weigh


class Dispatcher:
    """One app's client: jobs and events reach the queue through it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._delivery = Delivery(runtime)

    def dispatch(
        self,
        item: Dispatchable | Queueable,
        queue: str | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
    ) -> Handle:
        drafted = draft(self._runtime, item, queue, delay)
        whereabouts = Whereabouts(drafted.id, self._connection_for(item, connection))
        if not self._defer(item, drafted, whereabouts, after_commit):
            group = DispatchGroup(whereabouts.connection, [drafted.build()], [whereabouts])
            self._delivery.ship(group)
        return Handle(drafted.id, whereabouts.connection.name, whereabouts)

    def dispatch_many(self, items: Iterable[Dispatchable]) -> int:
        unsent: dict[str, DispatchGroup] = {}
        count = size = 0
        try:
            for count, item in enumerate(items, start=1):
                drafted, connection = draft(self._runtime, item), self._connection_for(item)
                if self._defer(item, drafted, Whereabouts(drafted.id, connection)):
                    continue
                if connection.name not in unsent:
                    unsent[connection.name] = DispatchGroup(connection)
                unsent[connection.name].plans.append(plan := drafted.build())
                size += len(plan.payload) if isinstance(plan, NewJob) else _FLOW_BYTES
                if count % _CHUNK_JOBS == 0 or size > _CHUNK_BYTES:
                    self._ship_all(unsent)
                    size = 0
        finally:  # As with a loop of single dispatches, every job before a refused one is queued.
            self._ship_all(unsent)
        return count

    def run_now(self, job: Job) -> Any:
        return DirectCall(self._runtime, job).run()

    def notify(self, event: Event) -> None:
        """Call the listeners of an event, and dispatch the queued ones."""
        runtime = self._runtime
        for watcher in runtime.event_watchers:
            self._after_commit(type(event).__name__, partial(watcher, event))
        for subscription in runtime.subscriptions.of(type(event)):
            if spec := subscription.spec:
                listener = spec.arguments.build(spec.cls, {"event": event})
                if listener.should_queue(event):
                    self.dispatch(listener)
            elif subscription.after_commit:
                call = partial(call_after_commit, runtime, subscription, event)
                self._after_commit(subscription.name, call)
            else:
                call_listener(runtime, subscription, event)

    def teardown(self, _: BaseException | None) -> None:
        if session := self._runtime.session():
            transaction.before_teardown(session)

    def _after_commit(self, name: str, call: Callable[[], object]) -> None:
        """Call something at the moment when a job dispatched here would be queued."""
        session = self._runtime.session()
        if session and transaction.has_uncommitted(session):
            transaction.defer(session, self._delivery, PendingCall(name, call))
        else:
            call()

    def _connection_for(self, item: object, chosen: str | None = None) -> Connection:
        connections = self._runtime.connections
        if chosen is None:
            return connections.get(connections.name_for(item))
        return connections.get(checked(DispatchError, "The connection", connection_name, chosen))

    def _defer(
        self,
        item: object,
        drafted: Draft,
        whereabouts: Whereabouts,
        after_commit: bool | None = None,
    ) -> bool:
        """Hand the dispatch to the session's transaction, if it has to wait for it."""
        if (database := self._runtime.database) is None:
            return False
        if after_commit is None and isinstance(item, Queueable):
            after_commit = spec_of(type(item)).options.after_commit
        if (session := database.session() if after_commit else database.existing_session()) is None:
            return False
        waits_for_writes = after_commit is None and self._runtime.settings.after_commit
        if after_commit:
            goes_ahead = GoesAhead.UNLESS_WORK_IS_LOST
        elif waits_for_writes and transaction.has_uncommitted(session):
            goes_ahead = GoesAhead.ON_COMMIT
        else:
            if not drafted.ready:
                session.flush()
            # On SQLite, nothing else can write until this session lets go of its lock.
            if not (
                whereabouts.connection.needs_write_lock and transaction.holds_sqlite_lock(session)
            ):
                return False
            goes_ahead = GoesAhead.ALWAYS
        plan = drafted.build() if drafted.ready else None
        pending = PendingDispatch(label_of(item), goes_ahead, whereabouts, drafted, plan)
        transaction.defer(session, self._delivery, pending)
        return True

    def _ship_all(self, unsent: dict[str, DispatchGroup]) -> None:
        while unsent:
            _, group = unsent.popitem()
            self._delivery.ship(group)
