"""The one connection that a worker keeps for its heartbeat and its listener."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa


class KeptConnection:
    """It belongs to no pool, so it is still there when the pool or the server has none to give.

    Threads take turns with it, and none of them may use it for anything slow.
    """

    def __init__(self) -> None:
        self.after_use: Callable[[], object] = lambda: None
        self._lock = threading.RLock()
        self._connection: sa.Connection | None = None
        self._raw: sa.engine.interfaces.DBAPIConnection | None = None

    @contextmanager
    def use(self, connect: Callable[[], sa.Connection]) -> Iterator[sa.Connection]:
        """`connect` is called the first time, and after the connection has broken."""
        with self._lock:
            if self._connection is None:
                self._connection = connect()
                self._raw = self._connection.connection.dbapi_connection
                self._connection.detach()
            connection = self._connection
            try:
                yield connection
            finally:
                self._make_ready(connection)
                self.after_use()

    @contextmanager
    def between_uses(self, connection: sa.Connection) -> Iterator[bool]:
        """Keep the other threads off it. Gives False if `connection` has been closed meanwhile."""
        with self._lock:
            yield connection is self._connection

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is None or self._raw is None:
                return
            connection.invalidate()  # It may be dead, and then cannot be reset.
            connection.close()
            with suppress(connection.dialect.loaded_dbapi.Error):  # It was closed already.
                self._raw.close()

    def _make_ready(self, connection: sa.Connection) -> None:
        with suppress(sa.exc.DBAPIError):
            connection.rollback()
        if connection.invalidated:
            self.close()
