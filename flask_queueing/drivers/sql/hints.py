"""Telling idle workers about a job, after the commit that has stored it.

A transaction that holds a NOTIFY keeps a lock on the whole PostgreSQL server until its commit has
reached the disk. So a transaction only leaves a note on its connection, and the hint is sent on
that connection as it goes back to its pool. Workers also poll, so a hint may be lost.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

log = logging.getLogger("flask_queueing")

# For so many seconds after a hint, a process sends no other. To make up for that, a listener
# wakes its worker once more when it has heard nothing for this long.
QUIET_TIME = 0.005

# Keys in a connection's `info`
_QUEUE = "flask_queueing.hint"
_URGENT = "flask_queueing.hint_is_urgent"


def leave_hint(connection: sa.Connection, queue: str = "", *, urgent: bool = False) -> None:
    """Without a queue, workers look at everything. An `urgent` hint ignores the quiet time."""
    notes = connection.info
    notes[_QUEUE] = queue if notes.get(_QUEUE, queue) == queue else ""
    if urgent:
        notes[_URGENT] = True


class HintSender:
    """Sends the hints that have been left on connections, with `send(raw, queue)`."""

    def __init__(self, send: Callable[[Any, str], None]) -> None:
        self._send = send
        self._last_sent = -math.inf

    def watch(self, pool: sa.Pool) -> None:
        sa.event.listen(pool, "checkin", self._on_checkin)

    def watch_next_commit(self, session: Session, connection: sa.Connection) -> None:
        """This is for a session that is bound to a connection, which stays out of its pool."""

        def after_commit(_: Session) -> None:
            if not (connection.in_transaction() or connection.closed or connection.invalidated):
                self._send_any(connection.connection.dbapi_connection, connection)

        sa.event.listen(session, "after_commit", after_commit, once=True)

    def _on_checkin(self, raw: Any, record: sa.pool.ConnectionPoolEntry) -> None:
        if raw is not None:
            self._send_any(raw, record)

    def _send_any(self, raw: Any, holder: sa.Connection | sa.pool.ConnectionPoolEntry) -> None:
        if (queue := holder.info.pop(_QUEUE, None)) is None:
            return
        is_urgent, now = holder.info.pop(_URGENT, False), time.monotonic()
        if now - self._last_sent < QUIET_TIME and not is_urgent:
            return
        self._last_sent = now
        try:
            self._send(raw, queue)
        except Exception as error:  # The job is stored, so its dispatcher must not hear of this.
            log.debug("Workers could not be told about a job: %s", error)
            holder.invalidate(error)
