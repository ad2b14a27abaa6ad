"""What a supervisor and its child say to each other.

Each lane (a thread of a child) has two channels. Claims go down a socket. What happens to each job
goes up a pipe, the journal, which the supervisor does not watch: it reads it when the child rings
on the socket, when a deadline passes, or when the child dies. So a tiny job costs one write and no
wake-up, and a crash loses no report.
"""

import msgspec
from msgspec import Struct

from ..format.notices import Notice
from ..format.outcomes import Ending
from ..format.stored import StoredJob

ENVIRONMENT = "FLASK_QUEUEING_CHILD"  # the child's file descriptors


class Claim(Struct, array_like=True):
    """The jobs that a lane is to run next."""

    jobs: list[StoredJob]
    deadline: float  # by `time.monotonic`; after it, the child starts none but the first


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    """A line of the journal. A child writes that it starts a job before it looks at the deadline.

    So a job that the journal does not mention after the deadline will never start.
    """

    ended: Ending | None = None  # of the job that was running
    timeout: float = 0  # of the next job, which now starts
    at: float = 0  # by `time.monotonic`
    notice: Notice | None = None  # from the job that is running
    over: bool = False  # the child has finished with this claim


pack_claim = msgspec.msgpack.Encoder().encode
unpack_claim = msgspec.msgpack.Decoder(Claim).decode
decode_journal = msgspec.json.Decoder(Entry).decode_lines
