"""Hearing PostgreSQL's notifications, on the connection that also carries the heartbeat."""

import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import sqlalchemy as sa

from ..hints import QUIET_TIME
from .base import Connect
from .kept import KeptConnection

CHANNEL = "flask_queueing"


def pass_hints_on(
    kept: KeptConnection, connect: Connect, wake: Callable[[str], None], stop: threading.Event
) -> None:
    """Call `wake` with each queue that is named, until `stop`. Raises if the connection breaks."""
    with kept.use(connect) as connection:
        connection.exec_driver_sql(f"LISTEN {CHANNEL}")
        listener = _Listener(kept, connection)
    try:
        wake("")
        has_heard = False
        while not stop.is_set():
            queues = listener.receive(timeout=QUIET_TIME if has_heard else 1)
            for queue in queues:
                wake(queue)
            if has_heard and not queues:
                wake("")  # for the jobs that their sender has committed in its quiet time
            has_heard = bool(queues)
    finally:
        listener.close()


class _Listener:
    """Waits on the connection's socket without holding the connection.

    A heartbeat's statement may read a notification off that socket first. So each heartbeat also
    rings a bell, and the listener then looks at what the database module has kept for it.
    """

    def __init__(self, kept: KeptConnection, connection: sa.Connection) -> None:
        self._kept, self._connection = kept, connection
        self._raw = cast(Any, connection.connection.dbapi_connection)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._raw.fileno(), selectors.EVENT_READ)
        self._bell, self._button = socket.socketpair()
        self._bell.setblocking(False)
        self._button.setblocking(False)
        self._selector.register(self._bell, selectors.EVENT_READ)
        kept.after_use = self._ring

    def receive(self, timeout: float) -> list[str]:
        """Wait for hints, and return the queues that they name."""
        deadline = time.monotonic() + timeout
        while self._selector.select(deadline - time.monotonic()):
            with suppress(BlockingIOError):
                self._bell.recv(4096)
            if queues := self._take():
                return queues
        return []

    def close(self) -> None:
        with self._kept.between_uses(self._connection) as is_open:
            self._kept.after_use = lambda: None
            if is_open:  # It has broken, or would collect notifications that nobody reads.
                self._kept.close()
        for part in (self._selector, self._bell, self._button):
            part.close()

    def _ring(self) -> None:
        with suppress(BlockingIOError):  # It is ringing already.
            self._button.send(b".")

    def _take(self) -> list[str]:
        raw = self._raw
        with self._kept.between_uses(self._connection) as is_open:
            if not is_open:
                raise ConnectionError("The connection to the database has broken.")
            if self._connection.dialect.driver == "psycopg":
                return [notice.payload for notice in raw.notifies(timeout=0)]
            raw.poll()
            queues = [notice.payload for notice in raw.notifies]
            raw.notifies.clear()
            return queues
