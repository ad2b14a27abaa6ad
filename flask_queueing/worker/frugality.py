"""Keeping a supervisor to two connections on PostgreSQL.

The heartbeat and the listener share one. The main loop and the chores take turns with the other.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..attempts.pooling import close_idle_connections
from ..attempts.setup import Setup
from ..drivers.sql import SqlDriver
from ..drivers.sql.stores import impatient


class Frugality:
    """Applies that rule to each SQL server that the worker uses."""

    def __init__(self, setup: Setup) -> None:
        stores = {setup.connection.driver, *setup.runtime.connections.all_tables()}
        self._servers = [
            store for store in stores if isinstance(store, SqlDriver) and store.dialect.locks_rows
        ]
        for server in self._servers:
            if server.dialect.has_few_connections:
                server.link.take_turns()

    @contextmanager
    def for_a_chore(self) -> Iterator[None]:
        """If a chore waited for a row that a frozen worker holds, the main loop would too."""
        with ExitStack() as stack:
            for server in self._servers:
                stack.enter_context(impatient(server))
            yield

    def close_the_apps_connections(self) -> None:
        """The app may have used one while it loaded, or in a receiver of a signal."""
        for server in self._servers:
            close_idle_connections(server.link.app_engine)
