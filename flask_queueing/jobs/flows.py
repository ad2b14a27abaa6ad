"""`Chain` and `Batch`, as users write them. `rules.flows` moves them forward."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from ..errors import DispatchError
from ..format.plans import BatchPlan, ChainPlan, Plan
from .base import Dispatchable, Job, Queueable
from .overrides import options_of, overrides_of, parse_overrides, with_overrides
from .spec import spec_of

T = TypeVar("T")


class Flow(Dispatchable):
    """A chain or a batch."""

    def __init__(self, members: Iterable[Dispatchable], **callbacks: Dispatchable | None) -> None:
        self.members = list(members)
        self.callbacks = {name: job for name, job in callbacks.items() if job is not None}

    @property
    def parts(self) -> list[Dispatchable]:
        return [*self.members, *self.callbacks.values()]

    def using(self, **options: Any) -> Self:
        """A copy whose jobs have other options, except where their own `using()` has set them.

        `delay` applies to the jobs that the flow starts with.
        """
        return _passed_down(self, parse_overrides(options))

    def plan(self, flow_id: str, members: list[Plan], callbacks: dict[str, Plan]) -> Plan:
        """Put the stored forms of its parts together."""
        raise NotImplementedError


class Chain(Flow):
    """Runs its steps in order, and stops at one that fails for good. `catch` then runs."""

    def __init__(
        self, *steps: Dispatchable | Iterable[Dispatchable], catch: Dispatchable | None = None
    ) -> None:
        """The steps come one by one, or all in one list."""
        members: Any = steps
        if len(steps) == 1 and not isinstance(steps[0], Dispatchable | str):
            members = steps[0] if isinstance(steps[0], Iterable) else steps
        super().__init__(members, catch=catch)

    def plan(self, flow_id: str, members: list[Plan], callbacks: dict[str, Plan]) -> Plan:
        return ChainPlan(flow_id, members, **callbacks)


class Batch(Flow):
    """Runs its members side by side.

    `then` runs when all have succeeded, `catch` at the first failure, and `finally_` when all have
    ended. A failure cancels the members that have not started, unless `allow_failures` is set.
    """

    def __init__(
        self,
        jobs: Iterable[Dispatchable],
        *,
        name: str = "",
        then: Dispatchable | None = None,
        catch: Dispatchable | None = None,
        finally_: Dispatchable | None = None,
        allow_failures: bool = False,
    ) -> None:
        super().__init__(jobs, then=then, catch=catch, finally_=finally_)
        self.name, self._allow_failures = str(name or ""), bool(allow_failures)

    def plan(self, flow_id: str, members: list[Plan], callbacks: dict[str, Plan]) -> Plan:
        return BatchPlan(flow_id, self.name, members, self._allow_failures, **callbacks)


def _passed_down(item: T, overrides: Mapping[str, Any]) -> T:
    if isinstance(item, Job):
        return with_overrides(item, {**overrides, **overrides_of(item)})
    if not isinstance(item, Flow):
        return item  # Its dispatch will refuse it.
    flow, undelayed = copy.copy(item), {k: v for k, v in overrides.items() if k != "delay"}
    first = item.members[:1] if isinstance(item, Chain) else item.members
    flow.members = [_passed_down(member, overrides) for member in first]
    flow.members += [_passed_down(member, undelayed) for member in item.members[len(first) :]]
    flow.callbacks = {name: _passed_down(job, undelayed) for name, job in item.callbacks.items()}
    return flow


def connection_of(item: object) -> str | None:
    """The connection that an item's jobs ask for. A flow lives in one store."""
    if isinstance(item, Queueable):
        name: str | None = options_of(item).connection
        return name
    parts = item.parts if isinstance(item, Flow) else []
    if len(names := set(map(connection_of, parts)) - {None}) > 1:
        raise DispatchError("The jobs of a chain or a batch must share one connection.")
    return next(iter(names), None)


def title_for_people(item: object) -> str:
    """Like `label_of`, but a batch goes by its name."""
    return item.name if isinstance(item, Batch) and item.name else label_of(item)


def label_of(item: object) -> str:
    return spec_of(type(item)).label if isinstance(item, Queueable) else type(item).__name__
