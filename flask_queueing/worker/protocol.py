"""What a supervisor and its child say to each other.

Each lane (a thread of a child, or its event loop) has two channels. Claims go down a socket. What
happens to each job goes up a pipe, the journal, which the supervisor does not watch: it reads it
when the child rings on the socket, when a deadline passes, or when the child dies. So a tiny job
costs one write and no wake-up, and a crash loses no report.

A child loads the code that is on disk, which may be newer or older than its supervisor's. So the
first line of a journal is a greeting, and a child whose greeting differs is never given a job.
"""

from collections.abc import Sequence
from functools import cache
from typing import BinaryIO

import msgspec
from msgspec import Struct

from ..format.notices import Notice
from ..format.outcomes import Ending
from ..format.stored import StoredJob
from ..support.ids import digest

# Every release has to keep these two variables, or it would not know itself for a child.
DESCRIPTORS = "FLASK_QUEUEING_CHILD"  # the lifeline, and then each lane's socket and journal
MARK = "FLASK_QUEUEING_MARK"  # differs for each child; a supervisor of 0.1.0 does not set it

STOP_PIPE = "FLASK_QUEUEING_STOP"  # The supervisor closes it when it wants its jobs to end soon.
ORDERS = "FLASK_QUEUEING_ORDERS"  # the pipe for orders to interrupt a job
LOOP_PAGE = "FLASK_QUEUEING_LOOP"  # set only for a child that is to run an event loop
RING = b"!"
LARGE_PIPE = 2**18  # bytes, which hold the journal of the largest claim

_VERSION = 3  # Raise it when a meaning changes. A change to a structure shows by itself.
_LENGTH_BYTES = 4


class Claim(Struct, array_like=True):
    """The jobs that a lane is to run next."""

    jobs: list[StoredJob]
    # This is by `time.monotonic`. After it, the child starts none but the first job or group.
    deadline: float
    was_made_ahead: bool = False  # It was made while the lane's previous claim was running.


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    """A line of the journal. A child writes that it starts a job before it looks at the deadline.

    So a job that the journal does not mention after the deadline will never start.
    """

    ended: Ending | None = None  # of the job that was running
    timeout: float = 0  # of the next job, which now starts
    at: float = 0  # by `time.monotonic`
    notice: Notice | None = None  # from the job that is running
    over: bool = False  # the child has finished with this claim
    task: int = 0  # On an event loop, this says which of its jobs the entry is about.
    is_plain: bool = False  # The event loop declines that job, because it is not async.
    starting_too: Sequence[str] = ()  # the ids of the other jobs of a bulk group that now starts
    ended_too: Sequence[Ending] = ()  # of the other jobs of the group that was running


class Order(Struct, array_like=True):
    """Interrupt this job, if it is still running."""

    job_id: str
    token: str
    is_cancel: bool  # Otherwise it has reached its timeout.


_encode_claim = msgspec.msgpack.Encoder().encode
_decode_claim = msgspec.msgpack.Decoder(Claim).decode
decode_orders = msgspec.json.Decoder(Order).decode_lines
decode_journal = msgspec.json.Decoder(Entry).decode_lines


@cache
def greeting() -> bytes:
    schemas = msgspec.json.schema_components([Claim, Entry, Order])
    structures = msgspec.json.encode(schemas, order="sorted")
    return f"protocol {_VERSION} {digest(structures.decode())}\n".encode()


def pack_claim(claim: Claim) -> bytes:
    data = _encode_claim(claim)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def take_claims(received: bytearray) -> list[Claim]:
    """Remove the claims that have arrived whole."""
    claims = []
    while len(received) > _LENGTH_BYTES:
        end = _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])
        if len(received) < end:
            break
        claims.append(_decode_claim(received[_LENGTH_BYTES:end]))
        del received[:end]
    return claims


def read_claim(stream: BinaryIO) -> Claim | None:
    """None once the supervisor has closed its end."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    return _decode_claim(stream.read(length)) if length else None
