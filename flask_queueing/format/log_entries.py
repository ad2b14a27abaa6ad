"""The entries of a job's commit log. `rules.commit_log` says what the log is for."""

from msgspec import Struct

from .outcomes import Done, Failed, Retry, Skipped


class Receipt(Struct, tag="receipt", omit_defaults=True):
    """An attempt made its final commit, and this is the outcome to settle."""

    token: str
    at: float
    outcome: Done | Skipped | Retry | Failed
    follows: float = 0  # when the attempt before it started, which tells two attempts apart
    copies: int = 1  # the number of databases that the commit wrote to


class Revoked(Struct, tag="revoked"):
    """A claim has been taken away, so the attempt that ran under it may commit no more."""

    token: str


class Closed(Struct, tag="closed"):
    """The job is gone. This holds a place in its log against an attempt that may still run."""


LogEntry = Receipt | Revoked | Closed
