"""Finding out what stands between this process and PostgreSQL.

In transaction mode, a pooler such as PgBouncer lends a server connection for one transaction at a
time. Whatever a client leaves on it, such as a setting, a prepared statement or a LISTEN, passes to
the next client. Each function here takes raw connections in autocommit mode.
"""

import secrets
from typing import Any

from .base import Connect, outside_the_pool, run_raw


def is_pooled(raw: Any) -> bool:
    """A pooler greets its clients with a process id of its own making."""
    greeted_by = getattr(getattr(raw, "info", None), "backend_pid", None)
    return greeted_by is None or greeted_by != _server_process(raw)


def shares_its_server(raw: Any, connect: Connect) -> bool:
    """Whether there is a pooler in transaction mode, rather than one in session mode, or none."""
    if not is_pooled(raw):
        return False
    ours, theirs = set(), set()
    with outside_the_pool(connect) as other:
        for _ in range(3):
            ours.add(_server_process(raw))
            theirs.add(_server_process(other))
    return len(ours) > 1 or len(theirs) > 1 or ours == theirs


def tracks_prepared_statements(raw: Any) -> bool:
    """A pooler that carries them from server to server gives them new names. Needs psycopg 3."""
    name = f"flask_queueing_{secrets.token_hex(8)}"
    with raw.transaction():
        raw.pgconn.prepare(name.encode(), b"SELECT 1")
        kept_its_name = run_raw(raw, "SELECT 1 FROM pg_prepared_statements WHERE name = %s", name)
        if kept_its_name:
            run_raw(raw, f"DEALLOCATE {name}")
    return not kept_its_name


def _server_process(raw: Any) -> int:
    return int(run_raw(raw, "SELECT pg_backend_pid()")[0])
