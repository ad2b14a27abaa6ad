"""From a job to a message, and back."""

import time
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

from . import context, units
from .codec import Packer, Unpacker, decode_fields
from .errors import DispatchError, UnknownJob, UnreadableJob, checked
from .jobs import Queueable, Spec, specs
from .message import FORMAT, Body, Message, digest, encode
from .options import Defaults, queue_name
from .shapes import Types

if TYPE_CHECKING:
    from .runtime import Runtime

_NO_TYPES = Types(tuple)
_STOCK_TIMEOUT = Defaults().timeout


class Draft:
    """A job's arguments as they were at dispatch. Its message may have to wait for a flush."""

    __slots__ = ("_args", "_context", "_delay", "_job", "_packer", "_queue", "_runtime", "id")

    def __init__(
        self,
        runtime: "Runtime",
        job: Queueable,
        job_id: str,
        queue: str | None = None,
        delay: units.Duration | datetime | None = None,
    ) -> None:
        spec = job._spec
        self.id, self._runtime, self._job = job_id, runtime, job
        self._queue, self._delay = spec.options.queue, spec.options.delay
        if queue is not None:
            self._queue = checked(DispatchError, "The queue", queue_name, queue)
        if delay is not None:
            self._delay = checked(DispatchError, "The delay", _from_now, delay)
        self._packer = Packer(spec.types, runtime.db)
        self._args = self._packer.pack_fields(spec.label, job._arguments())
        self._context = b""
        if runtime.carriers and (values := context.capture(runtime.carriers)):
            self._context = Packer(_NO_TYPES, runtime.db).encode("context", values)

    @property
    def ready(self) -> bool:
        return not (self._packer.models and self._packer.awaits_keys)

    def build(self) -> Message:
        runtime, job, spec = self._runtime, self._job, self._job._spec
        options, title = spec.options, spec.label
        if self._packer.models:
            models = self._packer.finish()
            if not options.encrypted:
                title = " ".join([title, *models[:20]])[:255].replace("\0", "")
        args, carried = encode(self._args), self._context
        if (size := len(args) + len(carried)) > runtime.settings.max_payload:
            raise DispatchError(
                f"{spec.label} has {size:,} bytes of arguments, and the limit is "
                f"{runtime.settings.max_payload:,}. Pass a key, or raise QUEUE_MAX_PAYLOAD."
            )
        if options.encrypted:
            args, carried = runtime.cipher.seal(args), carried and runtime.cipher.seal(carried)
        body = Body(FORMAT, spec.name, msgspec.Raw(args), self._packer.typed, options.encrypted)
        if carried:
            body.context = msgspec.Raw(carried)
        if spec.keyed or options.unique or options.debounce:
            body.unique = f"{'debounce' if options.debounce else 'unique'}:{self._unique_key()}"
            body.unique_for, body.debounce = options.unique_for, bool(options.debounce)
        if (limit := options.retry_until) is not None:
            if callable(limit):
                limit = job.retry_until(*job._subject)
            body.retry_for = checked(DispatchError, "The retry_until", _from_now, limit)
            if isinstance(limit, datetime):
                body.retry_until = limit.timestamp()
        delay = max(self._delay, options.debounce) if options.debounce else self._delay
        return Message(self.id, self._queue, title, body, options.timeout or _STOCK_TIMEOUT, delay)

    def _unique_key(self) -> str:
        job, spec = self._job, self._job._spec
        if not spec.keyed:
            return digest(spec.name, msgspec.json.encode(self._args, order="sorted"))
        if (key := job.unique_id(*job._subject)) is None:
            raise DispatchError(f"{spec.label}.unique_id() returned None. Return a key.")
        return digest(spec.name, key)


def _from_now(value: object) -> float:
    if not isinstance(value, datetime):
        return units.seconds(value)
    if value.utcoffset() is None:
        raise ValueError("the datetime has no time zone; use datetime.now(UTC), or a timedelta")
    return units.seconds(max(value.timestamp() - time.time(), 0))


def find_spec(body: Body) -> Spec:
    if not body.job:
        raise UnreadableJob("The payload is damaged: it is not a job.")
    if body.format > FORMAT:
        raise UnknownJob(f"The payload has format {body.format}. Upgrade flask-queueing.")
    if (spec := specs.get(body.job)) is None:
        raise UnknownJob(
            f"No job is called {body.job!r}. Import its module at start-up (see QUEUE_DISCOVER); "
            f"if the class was renamed or moved, give it job_name = {body.job!r}."
        )
    return spec


def restore_job(runtime: "Runtime", spec: Spec, body: Body, *, lenient: bool = False) -> Queueable:
    """With `lenient`, a deleted model reads as None."""
    unpacker = Unpacker(spec.types, runtime.db, lenient=lenient) if body.typed else None
    return spec.cls._restore(_read(runtime, body, body.args, unpacker))


def restore_context(runtime: "Runtime", body: Body) -> dict[str, Any]:
    return _read(runtime, body, body.context, Unpacker(_NO_TYPES, runtime.db, lenient=True))


def pack_result(runtime: "Runtime", spec: Spec, value: object) -> str:
    data = Packer(_result_types(spec), runtime.db).encode(spec.label, {"result": value})
    if len(data) > runtime.settings.max_payload:
        raise DispatchError(f"The result of {spec.label} is over QUEUE_MAX_PAYLOAD.")
    return (runtime.cipher.seal(data) if spec.options.encrypted else data).decode()


def restore_result(runtime: "Runtime", body: Body, result: str) -> Any:
    spec = specs.get(body.job)
    unpacker = Unpacker(_result_types(spec) if spec else _NO_TYPES, runtime.db, lenient=True)
    return _read(runtime, body, result.encode(), unpacker)["result"]


def _result_types(spec: Spec) -> Types:
    return Types.of(getattr(spec.cls, "_function", spec.cls.handle))


def _read(runtime: "Runtime", body: Body, data: Any, unpacker: Unpacker | None) -> dict[str, Any]:
    try:
        fields = decode_fields(runtime.cipher.open(bytes(data)) if body.encrypted else data)
        return unpacker.unpack_fields(fields) if unpacker else fields
    except (msgspec.DecodeError, ValueError, TypeError, IndexError, ArithmeticError) as error:
        # Not chained, because such errors quote the value.
        raise UnreadableJob(f"The payload's values are damaged ({type(error).__name__}).") from None
