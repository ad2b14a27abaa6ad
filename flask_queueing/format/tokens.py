"""A claim's token. A store changes a running job only for a caller that has its token."""

from typing import NamedTuple


class Token(NamedTuple):
    """Stored as "<worker>.<lane>.<number>". A stock `rq worker`'s token has the first part only."""

    worker: str
    lane: str  # It is the same for all the claims whose jobs may share a process.
    number: str

    @classmethod
    def parse(cls, text: str) -> "Token":
        worker, _, rest = text.partition(".")
        lane, _, number = rest.partition(".")
        return cls(worker, lane, number)

    def __str__(self) -> str:
        return ".".join(self)


def worker_of(token: str) -> str:
    return Token.parse(token).worker
