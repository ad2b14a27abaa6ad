"""Jobs that are still in a database where the queue used to be."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress

import sqlalchemy as sa

from ..drivers.base import Risk
from ..drivers.sql import SqlDriver
from ..drivers.sql.tables import define_tables
from ..errors import QueueError
from ..format.stored import State
from ..support.text import plural
from .own_database import FILE_NAME, OwnDatabase

_STATES: tuple[State, ...] = ("queued", "delayed", "running", "failed")
_FIX = (
    "Run `flask queue work database --stop-when-empty` {}. "
    "In the same way, `flask queue retry` and `forget` reach its failed jobs."
)


def in_instance_file(own: OwnDatabase) -> Iterator[Risk]:
    """For an app whose queue is not in that file now."""
    if not own.file.exists():
        return
    engine = sa.create_engine(own.file_url)
    with closing(SqlDriver(engine, define_tables(sa.MetaData()), expects_jobs=False)) as former:
        problem = _jobs_in(former)
    if problem:
        how = f"with QUEUE_DATABASE_URL=sqlite:///{FILE_NAME} and QUEUE_OUTBOX=false"
        yield Risk("stranded", problem, _FIX.format(how))


def in_app_database(former: SqlDriver, current: SqlDriver) -> Iterator[Risk]:
    """For an app whose `QUEUE_DATABASE_URL` has moved the queue from `former` to `current`."""
    if (problem := _jobs_in(former)) and not _have_the_same_jobs(former, current):
        yield Risk("stranded", problem, _FIX.format("without QUEUE_DATABASE_URL"))


def _jobs_in(former: SqlDriver) -> str | None:
    counts = Counter[State]()
    with suppress(QueueError):  # It has no tables, or another check reports that it is down.
        for in_queue in former.counts().values():
            counts.update(in_queue)
    found = [plural(counts[state], f"{state} job") for state in _STATES if counts[state]]
    if not found:
        return None
    return f"The queue has moved from {former.address}, which still holds {', '.join(found)}."


def _have_the_same_jobs(former: SqlDriver, current: SqlDriver) -> bool:
    """Two URLs may be two names for one database."""
    with suppress(QueueError):
        return any(current.jobs(former.browse(state, 0, 20)[0]) for state in _STATES)
    return False
