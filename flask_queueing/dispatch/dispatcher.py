"""Deciding when a dispatch is stored: now, or with the app's commit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime, tzinfo
from functools import partial
from itertools import groupby
from typing import Any

from ..admin.inventory import connections_in_use, job_specs
from ..app import transaction
from ..app.connections import Connection
from ..app.drafts import Draft, EventDraft, draft
from ..app.job_drafts import draft_job
from ..app.runtime import Runtime
from ..app.schedule_drafts import RemovalDraft, RunDraft, ScheduleDraft
from ..app.subscriptions import Subscription
from ..app.transaction import Followed, GoesAhead
from ..attempts.direct import DirectCall
from ..errors import DispatchError, checked
from ..format.stored import NewJob
from ..jobs.base import Dispatchable, Job, Queueable
from ..jobs.current import running_attempt
from ..jobs.events import Event, has_wait_key
from ..jobs.flows import label_of
from ..jobs.handle import Handle
from ..jobs.options import QueueName, connection_name
from ..rules.saved_schedules import Definition
from ..support import units
from .delivery import Delivery
from .following import following, transaction_for
from .holding import Held, held_here, held_so_far
from .listeners import call_after_commit, call_listener
from .own_locks import open_reader
from .pending import PendingCall, PendingDispatch, PendingWrite, by_connection
from .saved_schedules import homes_of_schedules
from .whereabouts import Whereabouts

_CHUNK_JOBS, _CHUNK_BYTES = 1000, 4_000_000
_FLOW_BYTES = 40_000  # what a chain or a batch is taken to weigh


class Dispatcher:
    """One app's client: jobs and events reach the queue through it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._delivery = Delivery(runtime)
        self._usual_after_commit = None if runtime.settings.after_commit else False

    def following(self, session: object) -> AbstractContextManager[None]:
        return following(session)

    def dispatch(
        self,
        item: Dispatchable | Queueable,
        queue: QueueName | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
    ) -> Handle:
        pending = self._prepare(item, queue, connection, delay)
        if after_commit is not None:
            pending.after_commit = after_commit
        return self._dispatch(item, pending)

    def dispatch_many(self, items: Iterable[Dispatchable | Queueable]) -> int:
        unsent: list[PendingDispatch] = []
        count = size = 0
        held = held_so_far()

        def send_unsent() -> None:
            nonlocal unsent, size
            chunk, unsent, size = unsent, [], 0
            for members in by_connection(chunk):
                self._send(members, held_so_far(), may_hold=len(chunk) < _CHUNK_JOBS)

        try:
            for item in items:
                pending = self._prepare(item)
                count += 1
                if awaited := self._choose_wait(item, pending, held):
                    send_unsent()  # The jobs keep their order.
                    self._defer(awaited, pending)
                    continue
                unsent.append(pending)
                plan = pending.plan
                size += len(plan.payload) if isinstance(plan, NewJob) else _FLOW_BYTES
                if len(unsent) == _CHUNK_JOBS or size > _CHUNK_BYTES:
                    send_unsent()
        finally:  # As with a loop of single dispatches, every job before a refused one is queued.
            send_unsent()
        return count

    def run_now(self, job: Job) -> Any:
        return DirectCall(self._runtime, job).run()

    def notify(self, event: Event) -> None:
        """Call the listeners of an event, and dispatch the queued ones."""
        runtime = self._runtime
        for watcher in runtime.event_watchers:
            self._call_after_commit(event, type(event).__name__, partial(watcher, event))
        if has_wait_key(type(event)):
            self._store_for_waits(event)
        subscriptions = runtime.subscriptions.of(type(event))
        for may_share, neighbours in groupby(subscriptions, self._may_share_a_write):
            if may_share:
                self.dispatch_many(_queued_listeners(neighbours, event))
            else:
                for subscription in neighbours:
                    self._notify_one(subscription, event)

    def save_schedule(
        self,
        name: str,
        job: Dispatchable,
        cron: str | None,
        timezone: str | tzinfo,
        every: units.Duration | None,
    ) -> None:
        drafted = ScheduleDraft(self._runtime, name, job, cron, timezone, every)
        wanted, homes = self._connection_for(job, None), homes_of_schedules(self._runtime)
        if not any(home.driver is wanted.driver for home in homes):
            raise DispatchError(
                f"A schedule cannot be saved on the connection {wanted.name}. Use "
                "QUEUE_CONNECTION, or a store that a job's class names as its `connection`."
            )
        for home in homes:  # An earlier schedule of this name may be in another store.
            change = drafted if home.driver is wanted.driver else RemovalDraft(name)
            self._change_schedule(name, job, change, home)

    def remove_schedule(self, name: str) -> None:
        for home in homes_of_schedules(self._runtime):
            self._change_schedule(name, None, RemovalDraft(name), home)

    def run_schedule(self, definition: Definition, connection: str) -> Handle:
        home = self._runtime.connections.get(connection)
        pending = _pending(self._runtime, definition.title, RunDraft(definition), home)
        pending.after_commit = self._usual_after_commit
        return self._dispatch(None, pending)

    def write_with_commit(self, followed: Followed, write: PendingWrite) -> None:
        followed.writes.uncommitted = True
        self._defer(followed, write)

    def teardown(self, _: BaseException | None) -> None:
        if Followed.have_had_items and (session := self._runtime.session()):
            transaction.before_teardown(session)

    def _dispatch(self, item: object, pending: PendingDispatch) -> Handle:
        held = held_so_far()
        if awaited := self._choose_wait(item, pending, held):
            self._defer(awaited, pending)
        else:
            self._send([pending], held, may_hold=pending.after_commit is None)
        whereabouts = pending.whereabouts
        return Handle(whereabouts.id, whereabouts.connection.name, whereabouts)

    def _may_share_a_write(self, subscription: Subscription) -> bool:
        """Whether it is a queued listener that leaves it to us when its job is stored."""
        if subscription.spec is None:
            return False
        return subscription.spec.options.after_commit is None and self._usual_after_commit is None

    def _notify_one(self, subscription: Subscription, event: Event) -> None:
        if subscription.spec:
            for listener in _queued_listeners([subscription], event):
                self.dispatch(listener)
        elif subscription.after_commit:
            call = partial(call_after_commit, self._runtime, subscription, event)
            self._call_after_commit(event, subscription.name, call)
        else:
            call_listener(self._runtime, subscription, event)

    def _change_schedule(self, name: str, job: object, change: Draft, home: Connection) -> None:
        """It is a write like any other, so it waits for the commit even if it is the only one."""
        pending = _pending(self._runtime, f"the change of the schedule {name!r}", change, home)
        pending.after_commit = None if _is_between_checkpoints() else True
        self._dispatch(job, pending)

    def _store_for_waits(self, event: Event) -> None:
        """A job may wait on any connection that is in use, so each of them gets the event."""
        runtime = self._runtime
        # Any job may come to wait for it, so an app that has encrypted jobs encrypts it.
        has_key = bool(runtime.app.secret_key)  # Without one, none of them can be dispatched.
        sealed = has_key and any(spec.options.encrypted for spec in job_specs(runtime))
        for connection in map(runtime.connections.get, connections_in_use(runtime)):
            drafted = EventDraft(runtime, event, sealed=sealed)
            self._dispatch(event, _pending(runtime, type(event).__name__, drafted, connection))

    def _call_after_commit(self, event: Event, name: str, call: Callable[[], object]) -> None:
        """Call something with the commit if the event's transaction has writes, and else now."""
        database = self._runtime.database
        followed = transaction_for(event, database)
        if database and _is_between_checkpoints():
            followed = followed or transaction.follow_session(database.session())
        if followed and (followed.has_uncommitted() or _is_between_checkpoints()):
            self._defer(followed, PendingCall(name, call))
        else:
            call()

    def _prepare(
        self,
        item: object,
        queue: QueueName | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
    ) -> PendingDispatch:
        runtime = self._runtime
        if not isinstance(item, Queueable):
            flow = draft(runtime, item, queue, delay)
            home = self._connection_for(item, connection)
            return _pending(runtime, label_of(item), flow, home, self._usual_after_commit)
        drafted = draft_job(runtime, item, queue, delay)
        options = drafted.recipe.options
        if connection is None:
            home = runtime.connections.get(options.connection)
        else:
            home = self._connection_for(item, connection)
        if (after_commit := options.after_commit) is None:
            after_commit = self._usual_after_commit
        return _pending(runtime, drafted.recipe.spec.label, drafted, home, after_commit)

    def _connection_for(self, item: object, chosen: str | None) -> Connection:
        connections = self._runtime.connections
        if chosen is None:
            return connections.get(connections.name_for(item))
        return connections.get(checked(DispatchError, "The connection", connection_name, chosen))

    def _choose_wait(
        self, item: object, pending: PendingDispatch, held: Held | None
    ) -> Followed | None:
        """The transaction that a dispatch has to wait for, if any. This sets its `goes_ahead`."""
        after_commit = pending.after_commit
        if after_commit is False and pending.plan is not None:
            return None
        database = self._runtime.database
        followed = transaction_for(item, database)
        if after_commit is None and database and _is_between_checkpoints():
            pending.goes_ahead = GoesAhead.ON_COMMIT
            return followed or transaction.follow_session(database.session())
        is_held = after_commit is None and held is not None and held.is_in_view
        if followed is None and database and (after_commit or is_held):
            followed = transaction.follow_session(database.session())
        if followed is None:
            pending.plan = pending.plan or pending.draft.build()
            return None
        if followed.is_rolling_back:  # It comes from a listener, and is not part of what is undone.
            pending.goes_ahead = GoesAhead.ALWAYS
        elif after_commit:
            pending.goes_ahead = GoesAhead.UNLESS_WORK_IS_LOST
        elif after_commit is None and followed.has_uncommitted():
            pending.goes_ahead = GoesAhead.ON_COMMIT
        elif after_commit is None and followed.writes.possible:
            pending.goes_ahead = GoesAhead.UNLESS_WORK_IS_LOST
        elif pending.plan is None:  # Its new model has no key yet, and no worker could load it.
            pending.goes_ahead = GoesAhead.ALWAYS
        elif is_held:
            pending.goes_ahead = GoesAhead.HELD
        else:
            return None
        return followed

    def _send(self, items: list[PendingDispatch], held: Held | None, *, may_hold: bool) -> None:
        """Store items of one connection that have no commit to wait for."""
        if may_hold:
            reader = open_reader(self._runtime, items[0].whereabouts.connection)
            # A loop that has dispatched so many without a write is unlikely to make one.
            if reader and reader.waiting_count < _CHUNK_JOBS:
                for item in items:
                    item.goes_ahead = GoesAhead.HELD
                    self._defer(reader, item)
                return
            if held and not held.is_in_view:
                held.send()  # Those were dispatched earlier, during a read that is over now.
        self._delivery.send_now(items)

    def _defer(
        self, followed: Followed, item: PendingDispatch | PendingCall | PendingWrite
    ) -> None:
        if isinstance(item, PendingDispatch) and item.goes_ahead is GoesAhead.HELD:
            item.whereabouts.send_held = followed.send_held
            held_here().add(followed)
        else:
            followed.begin()
        followed.defer(self._delivery, item)


def _pending(
    runtime: Runtime,
    name: str,
    drafted: Draft,
    connection: Connection,
    after_commit: bool | None = None,
) -> PendingDispatch:
    plan = drafted.build() if drafted.ready else None
    whereabouts = Whereabouts(runtime, drafted.id, connection)
    return PendingDispatch(name, whereabouts, drafted, plan, after_commit)


def _queued_listeners(subscriptions: Iterable[Subscription], event: Event) -> Iterator[Queueable]:
    """The jobs of those that want this event."""
    for subscription in subscriptions:
        if spec := subscription.spec:
            listener = spec.arguments.build(spec.cls, {"event": event})
            if listener.should_queue(event):
                yield listener


def _is_between_checkpoints() -> bool:
    attempt = running_attempt.get(None)
    return attempt is not None and attempt.holds_dispatches
