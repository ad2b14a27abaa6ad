"""A job's stored form. These structures are the storage format: change them only by adding."""

import hashlib
import os
import threading
import time
from typing import Literal

import msgspec
from msgspec import Raw, Struct

FORMAT = 1

State = Literal["queued", "delayed", "running", "failed", "done", "cancelled"]


class Failure(Struct, omit_defaults=True):
    """An exception as text."""

    type: str
    message: str
    traceback: str = ""
    module: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Hook(Struct):
    """Marks a payload as the call of another job's `failed()`."""

    job_id: str
    attempt: int
    failure: Failure


class Foreign(Struct):
    """Marks a job that RQ enqueued by itself. Made on reading; never stored."""

    timeout: float | None
    retries_left: int


class Body(Struct, omit_defaults=True, gc=False):
    """The payload: what to run. It never changes once it is stored."""

    format: int
    job: str
    args: Raw
    typed: bool = False  # `args` holds tagged values, see `codec`
    encrypted: bool = False  # `args` and `context` are tokens, see `crypto`
    context: Raw = Raw()
    unique: str = ""  # the key of its lock
    unique_for: float | None = None
    debounce: bool = False
    retry_until: float | None = None  # a moment
    retry_for: float | None = None  # seconds from the first attempt
    parent: str = ""  # the key of the chain or batch that waits for it
    batch: str = ""  # the nearest batch around it, or the one that it is a callback of
    hook: Hook | None = None
    foreign: Foreign | None = None

    @property
    def name(self) -> str:
        return short_name(self.job)


class Message(Struct, tag="job", omit_defaults=True):
    """A job on its way into a store."""

    id: str
    queue: str
    title: str  # the name and the models, for people to search: "SendInvoice Order:42"
    body: Body
    timeout: float
    delay: float = 0
    token: str = ""  # given to a job that is to be stored as already claimed


class Attempt(Struct, omit_defaults=True):
    """One line of a job's history."""

    number: int
    started: float
    seconds: float
    outcome: str
    failure: Failure | None = None

    @property
    def error(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def traceback(self) -> str | None:
        return self.failure.traceback if self.failure else None


class Notes(Struct, omit_defaults=True, frozen=True):
    """What has happened to a job so far."""

    attempts: int = 0
    history: tuple[Attempt, ...] = ()
    first_started: float | None = None
    failed: bool = False
    revived: bool = False  # retried by hand, so its original deadline no longer counts
    solo: bool = False  # was in a shared claim when a whole worker died
    waited_for: str = ""  # the line that it last waited in, see `gates`
    unknown_since: float | None = None
    progress: tuple[float, float] | None = None
    result: str = ""

    def afresh(self) -> "Notes":
        return Notes(history=self.history, revived=True)


class Stored(Struct, array_like=True, gc=False):
    """A job as a store holds it. While it runs, `token` names the claim that owns it."""

    id: str
    queue: str
    payload: bytes
    raw_notes: bytes
    token: str
    due: float  # when it may run; when it failed; or until when it is kept
    state: State = "running"
    title: str = ""

    def read_body(self) -> Body:
        """A damaged payload reads as a job that has no name."""
        try:
            return _decode_body(self.payload)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return Body(FORMAT, "", Raw(b"null"))

    def read_notes(self) -> Notes:
        if not self.raw_notes:
            return NO_NOTES
        try:
            return _decode_notes(self.raw_notes)
        except (msgspec.DecodeError, ValueError):
            return NO_NOTES


NO_NOTES = Notes()
encode = msgspec.json.Encoder().encode
_decode_body = msgspec.json.Decoder(Body).decode
_decode_notes = msgspec.json.Decoder(Notes).decode


def short_name(name: str) -> str:
    """`shop.jobs:SendInvoice` is `SendInvoice` to people."""
    _, colon, qualified = name.partition(":")
    return qualified.rpartition(".")[2] if colon else name or "(unreadable)"


def digest(*parts: object) -> str:
    """A short key for text of any length, which keeps that text out of the store."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


class _Clock(threading.local):
    last = 0


_clock = _Clock()


def new_id() -> str:
    """Ids grow with time, which keeps a store's index compact and breaks ties in order."""
    _clock.last = now = max(time.time_ns() // 1000, _clock.last + 1)
    return f"{now:013x}{os.urandom(6).hex()[1:]}"
