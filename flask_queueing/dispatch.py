"""The way in: now or with the commit, and to which store."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy.orm import Session

from . import transaction, units
from .compose import Draft, restore_job
from .config import connection_name
from .enqueue import enqueue, report
from .errors import DispatchError, StoreUnavailable, StoreUnreachable, checked
from .flows import AnyDraft, connection_of, draft, label_of
from .handle import Handle
from .jobs import Job, Queueable
from .message import Message, new_id
from .plans import Step
from .run import Run
from .runtime import Runtime

log = logging.getLogger("flask_queueing")

_CHUNK_JOBS, _CHUNK_BYTES = 1000, 4_000_000
_REST_AFTER_OUTAGE = 5  # seconds in which requests leave the outbox to the workers


@dataclass(slots=True)
class _Parcel:
    """One dispatch that waits for a transaction."""

    name: str
    patient: bool
    unconditional: bool
    handle: Handle
    draft: AnyDraft
    step: Step | None


@dataclass(slots=True)
class _Callback:
    name: str
    patient: bool
    call: Callable[[], object]
    unconditional: bool = False


@dataclass(slots=True)
class _Shipment:
    """The steps that go to one connection together."""

    connection: str
    steps: list[Step]
    handles: list[Handle]
    duplicates: list[Message] | None = None  # known once they are stored
    outbox_key: str = ""


class Dispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._resting_until = 0.0

    def dispatch(
        self,
        item: Any,
        queue: str | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
    ) -> Handle:
        drafted = draft(self._runtime, item, queue, delay)
        handle = Handle(self._runtime, self._connection(item, connection), drafted.id)
        if not self._defer(item, drafted, handle, after_commit):
            self._ship(_Shipment(handle.connection, [drafted.build()], [handle]))
        return handle

    def dispatch_many(self, items: Iterable[Any]) -> int:
        chunks: defaultdict[str, list[Step]] = defaultdict(list)
        count = size = 0
        try:
            for count, item in enumerate(items, start=1):
                drafted, connection = draft(self._runtime, item), self._connection(item, None)
                if self._defer(item, drafted, Handle(self._runtime, connection, drafted.id), None):
                    continue
                chunks[connection].append(step := drafted.build())
                size += len(step.body.args) if type(step) is Message else _CHUNK_BYTES // 100
                if count % _CHUNK_JOBS == 0 or size > _CHUNK_BYTES:
                    self._ship_chunks(chunks)
                    size = 0
        finally:  # As with a loop of single dispatches, every job before a refused one is queued.
            self._ship_chunks(chunks)
        return count

    def after_commit(self, name: str, call: Callable[[], object]) -> None:
        """Call something at the moment when a job dispatched here would be queued."""
        session = self._runtime.session()
        if session and transaction.has_uncommitted(session):
            transaction.defer(session, self, _Callback(name, False, call))
        else:
            call()

    def run_now(self, job: Job) -> Any:
        """The arguments still go through the codec, so the job behaves as it would on a worker."""
        runtime, session = self._runtime, self._runtime.session()
        joins = session is not None and transaction.has_uncommitted(session)
        drafted = Draft(runtime, job, new_id())
        if session and joins:
            session.flush()
        message = drafted.build()
        run = Run(runtime, runtime.driver(), message.id, message.body, commits=not joins)
        return run.call_directly(restore_job(runtime, job._spec, message.body))

    def teardown(self, _: BaseException | None) -> None:
        if session := self._runtime.session():
            transaction.before_teardown(session)

    # What `transaction` calls.

    def stage(self, session: Session, items: list[Any]) -> tuple[list[_Shipment], list[Any]]:
        runtime, shipments = self._runtime, _shipments(items)
        for shipment in shipments:
            if (database := runtime.database_for(shipment.connection)) is None:
                continue
            within = session.connection(bind_arguments={"bind": database.link.app_engine})
            if shipment.connection == "database":
                shipment.duplicates = enqueue(database, shipment.steps, within=within)
            else:
                shipment.outbox_key = runtime.outbox.put(shipment.steps, within)
        return shipments, items

    def deliver(self, staged: tuple[list[_Shipment], list[Any]]) -> None:
        shipments, items = staged
        for shipment in shipments:
            self._ship(shipment)
        for item in items:
            if isinstance(item, _Callback):
                item.call()

    def send(self, items: list[Any]) -> None:
        self.deliver((_shipments(items), items))

    def drop(self, items: list[Any]) -> None:
        for item in items:
            if isinstance(item, _Parcel):
                item.handle._fate = "dropped"

    def _connection(self, item: object, chosen: str | None) -> str:
        if chosen is None:
            return connection_of(item) or self._runtime.settings.connection
        return checked(DispatchError, "The connection", connection_name, chosen)

    def _defer(
        self, item: Any, drafted: AnyDraft, handle: Handle, after_commit: bool | None
    ) -> bool:
        """Hand the dispatch to the session's transaction, if it has to wait for it."""
        runtime = self._runtime
        if after_commit is None and isinstance(item, Queueable):
            after_commit = item._spec.options.after_commit
        if (session := runtime.session(create=bool(after_commit))) is None:
            return False
        by_default = after_commit is None and runtime.settings.after_commit
        waits = after_commit or (by_default and transaction.has_uncommitted(session))
        if not waits:
            if not drafted.ready:
                session.flush()
            # On SQLite, nothing else can write until this session lets go of its lock.
            elsewhere = runtime.fake or handle.connection == "redis"
            if elsewhere or not transaction.holds_sqlite_lock(session):
                return False
        step = drafted.build() if drafted.ready else None
        parcel = _Parcel(label_of(item), bool(after_commit), not waits, handle, drafted, step)
        transaction.defer(session, self, parcel)
        return True

    def _ship_chunks(self, chunks: dict[str, list[Step]]) -> None:
        while chunks:
            self._ship(_Shipment(*chunks.popitem(), handles=[]))

    def _ship(self, shipment: _Shipment) -> None:
        runtime = self._runtime
        if shipment.outbox_key:
            self._forward(shipment)
        elif shipment.duplicates is None:
            self._store(shipment)
        skipped = {message.id for message in shipment.duplicates or ()}
        for handle in shipment.handles:
            handle._fate = "duplicate" if handle.id in skipped else None
            handle._outbox_key = shipment.outbox_key
        report(runtime.app, shipment.steps, shipment.duplicates or ())
        if shipment.connection == "sync" and runtime.fake is None:
            runtime.sync.drain()

    def _store(self, shipment: _Shipment) -> None:
        runtime = self._runtime
        try:
            shipment.duplicates = enqueue(runtime.driver(shipment.connection), shipment.steps)
        except StoreUnreachable as error:
            if shipment.connection != "redis" or runtime.database_for("redis") is None:
                raise
            session = runtime.session()
            if session and transaction.holds_sqlite_lock(session):
                raise
            shipment.outbox_key = runtime.outbox.put(shipment.steps)
            log.warning("%s The job waits in the outbox.", error)

    def _forward(self, shipment: _Shipment) -> None:
        """The job is safe in the outbox, so no failure here may reach the caller."""
        if time.monotonic() < self._resting_until:
            return
        outbox = self._runtime.outbox
        try:
            shipment.duplicates = outbox.forward({shipment.outbox_key: shipment.steps})
            outbox.remove([shipment.outbox_key])
            shipment.outbox_key = ""
        except StoreUnavailable as error:
            self._resting_until = time.monotonic() + _REST_AFTER_OUTAGE
            log.warning("%s The job waits in the outbox.", error)


def _shipments(items: list[Any]) -> list[_Shipment]:
    shipments: dict[str, _Shipment] = {}
    for item in items:
        if isinstance(item, _Parcel):
            name = item.handle.connection
            shipment = shipments.setdefault(name, _Shipment(name, [], []))
            shipment.steps.append(item.step or item.draft.build())
            shipment.handles.append(item.handle)
    return list(shipments.values())
