"""Where each job's commit log is kept."""

from collections.abc import Sequence

from ..drivers.base import Driver
from ..rules.commit_log import CommitLog
from .connections import Connection
from .runtime import Runtime


def log_stores(runtime: Runtime, connection: Connection) -> Sequence[Driver]:
    """The app's own databases, so that an entry commits with the writes that it stands for.

    A job that dies with its process, or has no database to write to, needs no such guarantee.
    """
    tables = runtime.connections.all_tables() if connection.is_durable else []
    return tables or [connection.driver]


def read_log(runtime: Runtime, connection: Connection, job_id: str) -> CommitLog:
    log = CommitLog(job_id, log_stores(runtime, connection))
    log.load()
    return log
