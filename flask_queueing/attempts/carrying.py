"""Putting back the values that have travelled with a job, such as its tenant or its locale."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..app.carriers import restore_values
from ..app.restoring import read_context, restore_context
from ..app.runtime import Runtime
from ..errors import QueueError
from ..format.payload import Payload


@contextmanager
def carried_context(runtime: Runtime, payload: Payload) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            restore_values(runtime.registered.carriers, restore_context(runtime, payload), stack)
        except Exception:
            # This may be the very error that failed the job. Its `failed()` must still run.
            if not payload.hook:
                raise
        yield


def carried_by_a_group(runtime: Runtime, payload: Payload, *, shared: bool) -> ExitStack:
    """Put back the values that all the jobs of a group have in common, or else all the others."""
    carriers = runtime.registered.carriers
    chosen = {name: each for name, each in carriers.items() if each.splits_groups == shared}
    with ExitStack() as stack:
        if payload.context and chosen:
            restore_values(chosen, restore_context(runtime, payload, only=chosen), stack)
        return stack.pop_all()


def carries_values_for_each_job(runtime: Runtime) -> bool:
    """Whether the app carries a value that may differ within a group. Our trace does not count."""
    carriers = runtime.registered.carriers.items()
    return any(not (each.splits_groups or name.startswith("_queue_")) for name, each in carriers)


def values_to_share(runtime: Runtime, payload: Payload) -> dict[str, Any] | None:
    """Jobs may share a session only if these are equal. None if they cannot be read."""
    if not payload.context:
        return {}
    try:
        packed = read_context(runtime, payload)
    except QueueError:
        return None
    carriers = runtime.registered.carriers
    return {n: value for n, value in packed.items() if n in carriers and carriers[n].splits_groups}
