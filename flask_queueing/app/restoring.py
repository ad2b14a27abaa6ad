"""From a stored payload back to a job, and a result to its stored form and back."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from ..errors import DispatchError, QueueError, UnknownJob, UnreadableJob
from ..format.packing import Packer
from ..format.payload import NEWEST_FORMAT, Payload, encode
from ..format.shapes import NO_TYPES, Types
from ..format.unpacking import Unpacker, decode_fields
from ..jobs.base import Queueable
from ..jobs.spec import Spec, specs
from .runtime import Runtime

T = TypeVar("T")

_DAMAGE = (msgspec.DecodeError, ValueError, TypeError, IndexError, ArithmeticError)


def find_spec(payload: Payload) -> Spec:
    if not payload.job:
        raise UnreadableJob("The payload is damaged: it is not a job.")
    if payload.format > NEWEST_FORMAT:
        raise UnknownJob(f"The payload has format {payload.format}. Upgrade flask-queueing.")
    if (spec := specs.get(payload.job)) is None:
        raise UnknownJob(
            f"No job is called {payload.job!r}. Import its module at start-up "
            "(see QUEUE_DISCOVER); "
            f"if the class was renamed or moved, give it job_name = {payload.job!r}."
        )
    return spec


def restore_job(
    runtime: Runtime, spec: Spec, payload: Payload, *, lenient: bool = False
) -> Queueable:
    """With `lenient`, a deleted model reads as None."""
    unpacker = None
    if payload.typed:
        unpacker = Unpacker(spec.arguments.types, runtime.models, lenient=lenient)
    job: Queueable = spec.arguments.build(
        spec.cls, _read(runtime, payload.encrypted, payload.args, unpacker)
    )
    return job


def restore_jobs(
    runtime: Runtime, spec: Spec, payloads: Sequence[Payload]
) -> list[Queueable | Exception]:
    """Many jobs of one class, with one query for each kind of model.

    A job that cannot be restored has its error in its place.
    """
    unpacker = Unpacker(spec.arguments.types, runtime.models)
    decoded = [_or_error(_decode, runtime, each.encrypted, each.args) for each in payloads]
    typed = [fields for fields, each in zip(decoded, payloads, strict=True) if each.typed]
    with _reporting_damage():
        unpacker.load_together({"jobs": typed})

    def build(fields: dict[str, Any] | Exception, payload: Payload) -> Queueable:
        if isinstance(fields, Exception):
            raise fields
        if payload.typed:
            with _reporting_damage():
                fields = unpacker.unpack_fields(fields)
        job: Queueable = spec.arguments.build(spec.cls, fields)
        return job

    return [_or_error(build, *pair) for pair in zip(decoded, payloads, strict=True)]


def read_context(runtime: Runtime, payload: Payload) -> dict[str, Any]:
    """The carried values as they are stored. This loads no model."""
    return _decode(runtime, payload.encrypted, payload.context)


def restore_context(
    runtime: Runtime, payload: Payload, only: Container[str] | None = None
) -> dict[str, Any]:
    packed = read_context(runtime, payload)
    if only is not None:
        packed = {name: value for name, value in packed.items() if name in only}
    unpacker = Unpacker(NO_TYPES, runtime.models, lenient=True)
    with _reporting_damage():
        unpacker.load_together(packed)
        return unpacker.unpack_fields(packed)


def pack_value(runtime: Runtime, types: Types, label: str, value: object, *, sealed: bool) -> str:
    """The stored form of a result, by the rules for arguments. Errors call it `label`."""
    packer = Packer(types, runtime.models, allow_deleted=True)
    packed = packer.pack_fields(label, {"result": value})
    if packer.awaits_keys and (session := runtime.session()):
        session.flush()
    packer.finish(label)
    data = encode(packed)
    if len(data) > runtime.settings.max_payload:
        raise DispatchError(f"The result of {label} is over QUEUE_MAX_PAYLOAD.")
    return (runtime.cipher.seal(data) if sealed else data).decode()


def restore_value(runtime: Runtime, types: Types, stored: str) -> Any:
    """A deleted model reads as None."""
    is_sealed = stored.startswith('"')
    unpacker = Unpacker(types, runtime.models, lenient=True)
    return _read(runtime, is_sealed, stored.encode(), unpacker)["result"]


def restore_result(runtime: Runtime, job_name: str, result: str) -> Any:
    return restore_value(runtime, result_types(specs.get(job_name)), result)


def result_types(spec: Spec | None) -> Types:
    return Types.of(spec.arguments.handler) if spec else NO_TYPES


def _read(
    runtime: Runtime, is_sealed: bool, data: Any, unpacker: Unpacker | None
) -> dict[str, Any]:
    try:
        if is_sealed:
            data = runtime.cipher.open(bytes(data))
        fields = decode_fields(data)
        if unpacker is None:
            return fields
        if bytes(data).count(b'"model"') > 1:  # Most jobs have one, and are spared the search.
            unpacker.load_together(fields)
        return unpacker.unpack_fields(fields)
    except _DAMAGE as error:
        raise _damaged(error) from None


def _decode(runtime: Runtime, is_sealed: bool, data: Any) -> dict[str, Any]:
    return _read(runtime, is_sealed, data, None)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> UnreadableJob:
    """It must not be chained to the error, which may quote a value."""
    return UnreadableJob(f"The payload's values are damaged ({type(error).__name__}).")


def _or_error(function: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return function(*arguments)
    except QueueError as error:
        return error
