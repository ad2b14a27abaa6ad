"""What can keep jobs in the app's databases from reaching their store, for `doctor`."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress

import sqlalchemy as sa

from ..app.runtime import Runtime
from ..drivers.base import Risk
from ..drivers.sql.binds import BindDriver, BindState
from ..errors import StoreUnavailable
from ..support.text import duration
from .outbox import OWN_DATABASE_PREFIX, PREFIX, SQL_PREFIX, oldest_entry_time, prefix_for

_RELAYED_BY = {
    PREFIX: "check that Redis is up, and run `flask queue work redis` with this database, "
    "QUEUE_REDIS_URL set and QUEUE_OUTBOX on",
    SQL_PREFIX: "run `flask queue work database` with the same binds, and no QUEUE_DATABASE_URL",
    OWN_DATABASE_PREFIX: "check that the queue's database is up, and run `flask queue work "
    "database` with this database, QUEUE_DATABASE_URL set and QUEUE_OUTBOX on",
}


def outbox_problems(runtime: Runtime, in_use: Collection[str]) -> Iterator[Risk]:
    """Jobs in a former store, tables that are missing or at risk, and entries that nobody relays.

    `in_use` names the connections that the app dispatches to.
    """
    yield from runtime.connections.jobs_left_behind()
    if (databases := runtime.connections.databases) is None:
        return
    yield from unknown_to_alembic(runtime)
    relayed = {prefix_for(each) for each in map(runtime.connections.get, in_use) if each.has_outbox}
    yield from filter(None, map(_problem_of, databases.binds))
    for tables in databases:
        place = f" of the bind {tables.name}" if isinstance(tables, BindDriver) else ""
        for prefix in _RELAYED_BY:
            written = None
            with suppress(StoreUnavailable):  # Other checks report a store that is down.
                written = oldest_entry_time(tables, prefix)
            if written is None:
                continue
            waited = max(time.time() - written, 0)
            if waited > runtime.settings.retry_after or prefix not in relayed:
                store = "Redis" if prefix == PREFIX else "the database"
                problem = f"Jobs for {store} have waited in the outbox{place}"
                fix = f"Workers relay them: {_RELAYED_BY[prefix]}."
                yield Risk("outbox", f"{problem} for {duration(waited)}.", fix)


def unknown_to_alembic(runtime: Runtime) -> Iterator[Risk]:
    """Alembic's autogenerate proposes to drop each table that the app's metadata lacks."""
    database, tables = runtime.database, runtime.connections.app_tables
    if database is None or tables is None or database.shares_metadata:
        return
    if tables.link.run(lambda connection: sa.inspect(connection).has_table("alembic_version")):
        yield Risk(
            "metadata",
            "The app's metadata lacks the queue's tables, so Alembic will propose to drop them.",
            "Pass the base class of your models, as in Queueing(..., models=Base).",
        )


def _problem_of(bind: BindDriver) -> Risk | None:
    state = bind.state()
    if state is BindState.LACKS_TABLE:
        problem = f"The bind {bind.name} lacks queue_records, so a crash can lose a job"
        return Risk("schema", f"{problem} that goes with its data.", "Run `flask queue migrate`.")
    if state is BindState.UNREACHABLE:
        return Risk(
            "store",
            f"The queue cannot use the bind {bind.name}, at {bind.address}.",
            "Check that it is running, and that the app's user may write to queue_records.",
        )
    return None
