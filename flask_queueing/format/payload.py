"""A job's payload: what to run, and with which arguments.

A payload is encoded once, at dispatch. From then on it travels as bytes, so that the fields which
a later release adds pass through this one unharmed.
"""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from ..support.naming import short_name
from .failures import Failure

FORMAT = 1  # for a job that uses nothing new, so that the workers of every release can run it
NEWEST_FORMAT = 2

encode = msgspec.json.Encoder().encode


class Hook(Struct):
    """Marks a payload as the call of another job's `failed()`."""

    job_id: str
    attempt: int
    failure: Failure


class PlainRqJob(Struct):
    """Marks a job that RQ enqueued by itself. The Redis driver adds this as it reads the job."""

    timeout: float | None
    retries_left: int


class Extras(Struct, omit_defaults=True, gc=False):
    """What format 2 adds. It is stored in the place of `args`, which 0.1.0 passes on whole."""

    args: Raw = Raw()
    event_key: str = ""  # This marks a stored event, on its way to the jobs that wait for it.
    seals_result: bool = False  # The job that gathers this one is encrypted.
    priority: int = 0
    fair_key: str = ""
    expires: float | None = None  # a moment
    options: dict[str, Any] = {}  # from `using()`, in the place of its class's own


class FailedJob(Struct, frozen=True):
    """The job whose failure has fired a `catch` callback."""

    id: str
    name: str
    error: str


class Payload(Struct, omit_defaults=True, gc=False):
    """The fields of a payload that this release knows."""

    format: int
    job: str
    args: Raw
    typed: bool = False  # `args` holds tagged values; see `packing`.
    encrypted: bool = False  # `args` and `context` are tokens; see `crypto`.
    context: Raw = Raw()
    unique: str = ""  # the key of its unique lock
    unique_for: float | None = None
    debounce: bool = False
    retry_until: float | None = None  # a moment
    retry_for: float | None = None  # seconds from the first attempt
    parent: str = ""  # the key of the chain or batch that waits for it
    batch: str = ""  # the nearest batch around it, or the one that it is a callback of
    hook: Hook | None = None
    foreign: PlainRqJob | None = None
    caught: FailedJob | None = None
    extras: Extras | None = None  # `decode_payload` takes these out of `args`.

    @property
    def name(self) -> str:
        return short_name(self.job)

    @property
    def event_key(self) -> str:
        return self.extras.event_key if self.extras else ""


_decode = msgspec.json.Decoder(Payload).decode
_FORMAT_1 = b'{"format":1,'
_decode_extras = msgspec.json.Decoder(Extras).decode
_split_into_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def decode_payload(data: bytes | Raw) -> Payload:
    """A damaged payload reads as a job that has no name."""
    try:
        payload = _decode(data)
        if payload.format == 2:
            payload.extras = _decode_extras(payload.args)
            payload.args = payload.extras.args
        return payload
    except (msgspec.DecodeError, ValueError, RecursionError):
        return Payload(FORMAT, "", Raw(b"null"))


def rank_of(data: bytes | Raw) -> tuple[int, str]:
    """A payload's priority and fair key. Most are of format 1 and have neither."""
    if memoryview(data)[: len(_FORMAT_1)] == _FORMAT_1:
        return 0, ""
    extras = decode_payload(data).extras
    return (extras.priority, extras.fair_key) if extras else (0, "")


def encode_payload(payload: Payload) -> Raw:
    if payload.extras is not None:
        wrapped = Raw(encode(replace(payload.extras, args=payload.args)))
        payload = replace(payload, format=2, args=wrapped, extras=None)
    return Raw(encode(payload))


def amend(data: bytes | Raw, **changes: object) -> Raw:
    """Set some fields of a payload, and keep all others as they are. An empty value removes one."""
    fields: dict[str, object] = dict(_split_into_fields(data))
    for name, value in changes.items():
        if value:
            fields[name] = value
        else:
            fields.pop(name, None)
    return Raw(encode(fields))
