"""From what a user dispatches to its stored form.

There are two stages, because a new model has no key until its session is flushed. A draft takes
the arguments as they are at dispatch, and `build` fills in the keys later.
"""

from datetime import datetime
from typing import Any, Protocol, cast

from msgspec import Raw

from ..errors import DispatchError, checked
from ..format.packing import Packer
from ..format.payload import FORMAT, Extras, Payload, encode, encode_payload
from ..format.plans import Plan
from ..format.stored import NewJob
from ..jobs.base import Queueable
from ..jobs.events import EVENT_TYPES, Event
from ..jobs.flows import Chain, Flow
from ..jobs.options import QueueName
from ..jobs.overrides import overrides_of
from ..support import units
from ..support.ids import digest, new_id
from ..support.naming import class_name
from .job_drafts import NOTHING_INHERITED, Inherited, draft_job
from .recipes import STOCK_TIMEOUT
from .runtime import Runtime


class Draft(Protocol):
    """Something on its way to a store, whose new models may not have their keys yet."""

    id: str

    @property
    def ready(self) -> bool:
        """Whether `build` can be called now."""

    def check_deleted(self) -> bool:
        """Called just before the commit. True means that it has to be built again."""

    def build(self) -> Plan: ...


class FlowDraft:
    """A chain or a batch, with a draft for each of its parts."""

    def __init__(
        self,
        runtime: Runtime,
        flow: Flow,
        queue: QueueName | None,
        delay: units.Duration | datetime | None,
        inherited: Inherited,
    ) -> None:
        self.id, self._flow = new_id(), flow
        self._members: list[Draft] = []
        for member in flow.members:
            self._members.append(_draft_part(runtime, member, queue, delay, inherited))
            if isinstance(flow, Chain):
                delay = None  # Only its first step is held back.
        self._callbacks = {
            name: _draft_part(runtime, job, queue, None, inherited)
            for name, job in flow.callbacks.items()
        }

    @property
    def ready(self) -> bool:
        return all(part.ready for part in self._parts)

    def check_deleted(self) -> bool:
        changed = [part.check_deleted() for part in self._parts]
        return any(changed)

    @property
    def _parts(self) -> list[Draft]:
        return [*self._members, *self._callbacks.values()]

    def build(self) -> Plan:
        callbacks = {name: part.build() for name, part in self._callbacks.items()}
        return self._flow.plan(self.id, [part.build() for part in self._members], callbacks)


class EventDraft:
    """An event that jobs can wait for. It travels to its store as a job would."""

    def __init__(self, runtime: Runtime, event: Event, *, sealed: bool) -> None:
        self.id, self._runtime, self._event, self._sealed = new_id(), runtime, event, sealed
        self._label = type(event).__name__
        self._packer = Packer(EVENT_TYPES, runtime.models, allow_deleted=True)
        self._fields = self._packer.pack_fields(self._label, {"result": event})

    @property
    def ready(self) -> bool:
        return not self._packer.awaits_keys

    def check_deleted(self) -> bool:
        return self._packer.check_deleted(self._label)

    def build(self) -> NewJob:
        self._packer.finish(self._label)
        data = encode(self._fields)
        if len(data) > self._runtime.settings.max_payload:
            raise DispatchError(f"{self._label} is over QUEUE_MAX_PAYLOAD. Pass a key.")
        if self._sealed:
            data = self._runtime.cipher.seal(data)
        if (key := cast(Any, self._event).wait_key()) is None:
            raise DispatchError(
                f"{self._label}.wait_key() returned None. A new model has an id only after "
                "db.session.flush()."
            )
        extras = Extras(event_key=checked(DispatchError, f"{self._label}.wait_key()", digest, key))
        name = class_name(type(self._event))
        payload = Payload(FORMAT, name, Raw(data), True, self._sealed, extras=extras)
        return NewJob(self.id, "default", self._label, encode_payload(payload), STOCK_TIMEOUT)


def draft(
    runtime: Runtime,
    item: object,
    queue: QueueName | None = None,
    delay: units.Duration | datetime | None = None,
    inherited: Inherited = NOTHING_INHERITED,
) -> Draft:
    """`delay` holds back the jobs that a flow starts with."""
    if isinstance(item, Queueable):
        return draft_job(runtime, item, queue, delay, inherited)
    if isinstance(item, Flow):
        return FlowDraft(runtime, item, queue, delay, inherited)
    raise DispatchError(
        f"A {type(item).__name__} cannot be queued. Pass a job such as SendInvoice(order), "
        "function.bind(...), a Chain or a Batch."
    )


def _draft_part(
    runtime: Runtime,
    part: object,
    queue: QueueName | None,
    delay: units.Duration | datetime | None,
    inherited: Inherited,
) -> Draft:
    """A part's own `using()` beats what the flow was dispatched with."""
    own = overrides_of(part) if isinstance(part, Queueable) else {}
    return draft(runtime, part, own.get("queue", queue), own.get("delay", delay), inherited)
