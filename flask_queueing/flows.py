"""`Chain` and `Batch`, as users write them. `ledger` moves them forward."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Protocol

from . import units
from .compose import Draft
from .errors import DispatchError
from .jobs import Dispatchable, Job, Queueable
from .message import new_id
from .plans import BatchPlan, ChainPlan, Step
from .runtime import Runtime


class AnyDraft(Protocol):
    id: str

    @property
    def ready(self) -> bool: ...
    def build(self) -> Step: ...


class _Flow(Dispatchable):
    _members: "list[Runnable]"
    _callbacks: "dict[str, Runnable | None]"

    def _plan(self, flow_id: str, members: list[Step], callbacks: dict[str, Step]) -> Step:
        raise NotImplementedError


Runnable = Job | _Flow


class Chain(_Flow):
    """Runs its steps in order, and stops at one that fails for good. `catch` then runs."""

    def __init__(self, *steps: Runnable, catch: Runnable | None = None) -> None:
        self._members, self._callbacks = list(steps), {"catch": catch}

    def _plan(self, flow_id: str, members: list[Step], callbacks: dict[str, Step]) -> Step:
        return ChainPlan(flow_id, members, **callbacks)


class Batch(_Flow):
    """Runs its members side by side.

    `then` runs when all have succeeded, `catch` at the first failure, and `finally_` when all have
    ended. A failure cancels the members that have not started, unless `allow_failures` is set.
    """

    def __init__(
        self,
        jobs: Iterable[Runnable],
        *,
        name: str = "",
        then: Runnable | None = None,
        catch: Runnable | None = None,
        finally_: Runnable | None = None,
        allow_failures: bool = False,
    ) -> None:
        self._members = list(jobs)
        self._callbacks = {"then": then, "catch": catch, "finally_": finally_}
        self._name, self._allow_failures = str(name or ""), bool(allow_failures)

    def _plan(self, flow_id: str, members: list[Step], callbacks: dict[str, Step]) -> Step:
        return BatchPlan(flow_id, self._name, members, self._allow_failures, **callbacks)


class _FlowDraft:
    def __init__(self, flow: _Flow, draft_part: Callable[[Runnable, bool], AnyDraft]) -> None:
        self.id, self._flow = new_id(), flow
        first_only = isinstance(flow, Chain)
        self._members = [
            draft_part(member, not (first_only and position))
            for position, member in enumerate(flow._members)
        ]
        self._callbacks = {
            name: draft_part(part, False)
            for name, part in flow._callbacks.items()
            if part is not None
        }

    @property
    def ready(self) -> bool:
        return all(part.ready for part in [*self._members, *self._callbacks.values()])

    def build(self) -> Step:
        callbacks = {name: part.build() for name, part in self._callbacks.items()}
        return self._flow._plan(self.id, [part.build() for part in self._members], callbacks)


def draft(
    runtime: Runtime,
    item: Queueable | _Flow,
    queue: str | None = None,
    delay: units.Duration | datetime | None = None,
) -> AnyDraft:
    """`delay` holds back the jobs that a flow starts with."""
    if isinstance(item, Queueable):
        return Draft(runtime, item, new_id(), queue, delay)
    if isinstance(item, _Flow):
        return _FlowDraft(
            item, lambda part, first: draft(runtime, part, queue, delay if first else None)
        )
    raise DispatchError(
        f"A {type(item).__name__} cannot be queued. Pass a job such as SendInvoice(order), "
        "function.bind(...), a Chain or a Batch."
    )


def connection_of(item: object) -> str | None:
    """The connection that an item's jobs ask for. A flow lives in one store."""
    if isinstance(item, Queueable):
        return item._spec.options.connection
    parts = [*item._members, *item._callbacks.values()] if isinstance(item, _Flow) else []
    if len(names := set(map(connection_of, parts)) - {None}) > 1:
        raise DispatchError("The jobs of a chain or a batch must share one connection.")
    return next(iter(names), None)


def label_of(item: object) -> str:
    return item._spec.label if isinstance(item, Queueable) else type(item).__name__
