"""A job on its way into a store, and a job as a store holds it."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from .payload import Payload, decode_payload
from .status import NO_STATUS, JobStatus, decode_status

State = Literal["queued", "delayed", "running", "failed", "done", "cancelled"]


class NewJob(Struct, tag="job", omit_defaults=True, gc=False):
    """A job that is not in a queue yet. Chains, batches and the outbox keep jobs in this form."""

    id: str
    queue: str
    title: str  # the name and the models, for people to search: "SendInvoice Order:42"
    payload: Raw = msgspec.field(name="body")
    timeout: float
    delay: float = 0
    token: str = ""  # A job that has a token is stored as already claimed.
    duplicate_of: str = ""  # For a job that was skipped, this is the one that holds its key.

    def read_payload(self) -> Payload:
        return decode_payload(self.payload)


class StoredJob(Struct, array_like=True, gc=False):
    """A job as a store holds it. While it runs, `token` names the claim that owns it."""

    id: str
    queue: str
    payload: bytes
    raw_status: bytes
    token: str
    due: float  # when it may run; when it failed; or until when it is kept
    state: State = "running"
    title: str = ""

    def read_payload(self) -> Payload:
        return decode_payload(self.payload)

    def read_status(self) -> JobStatus:
        return decode_status(self.raw_status) if self.raw_status else NO_STATUS

    @property
    def shown_state(self) -> str:
        """A skipped job is stored like one that is done, but users must not be told that it ran."""
        if self.state == "done" and (history := self.read_status().history):
            return history[-1].outcome
        return self.state
