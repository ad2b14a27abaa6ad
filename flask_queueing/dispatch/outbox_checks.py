"""What can be wrong with the outboxes, for `doctor`."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from ..app.runtime import Runtime
from ..drivers.base import Risk
from ..drivers.sql.binds import BindDriver, BindState
from ..errors import StoreUnavailable
from ..support.text import duration
from .outbox import PREFIX, SQL_PREFIX, oldest_entry_time

_RELAYED_BY = {
    PREFIX: "check that Redis is up, and run `flask queue work redis` with this database, "
    "QUEUE_REDIS_URL set and QUEUE_OUTBOX on",
    SQL_PREFIX: "run `flask queue work database` with the same SQLALCHEMY_BINDS",
}


def outbox_problems(runtime: Runtime, in_use: Collection[str]) -> Iterator[Risk]:
    """Each bind that lacks its table, and each outbox whose entries are not being relayed.

    `in_use` names the connections that the app dispatches to.
    """
    if (databases := runtime.connections.databases) is None:
        return
    yield from filter(None, map(_problem_of, databases.binds))
    for tables in databases:
        place = f" of the bind {tables.name}" if isinstance(tables, BindDriver) else ""
        for name, prefix in [("redis", PREFIX), ("database", SQL_PREFIX)]:
            written = None
            with suppress(StoreUnavailable):  # Other checks report a store that is down.
                written = oldest_entry_time(tables, prefix)
            if written is None:
                continue
            waited = max(time.time() - written, 0)
            is_relayed = name in in_use and runtime.connections.get(name).has_outbox
            if waited > runtime.settings.retry_after or not is_relayed:
                store = "Redis" if prefix == PREFIX else "the database"
                problem = f"Jobs for {store} have waited in the outbox{place}"
                fix = f"Workers relay them: {_RELAYED_BY[prefix]}."
                yield Risk("outbox", f"{problem} for {duration(waited)}.", fix)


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
