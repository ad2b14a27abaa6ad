"""Stopping what a job does in a database, from another thread than the job's."""

from contextlib import closing, suppress
from typing import Any

import sqlalchemy as sa


def cancel_query(connection: sa.Connection, *, roll_back: bool) -> None:
    """End the statement that is running, if any. `roll_back` also frees the transaction's locks."""
    with suppress(Exception):  # Whatever is left goes when the job's process is killed.
        if connection.closed or connection.invalidated:
            return
        raw: Any = connection.connection.dbapi_connection
        if connection.dialect.name in ("mysql", "mariadb"):
            what = "CONNECTION" if roll_back else "QUERY"
            _run_on_a_new_connection(connection.engine, f"KILL {what} {raw.thread_id():d}")
            return
        if connection.dialect.name == "sqlite":
            raw.interrupt()
        else:
            raw.cancel()
        if roll_back and connection.dialect.loaded_dbapi.threadsafety >= 2:
            raw.rollback()


def _run_on_a_new_connection(engine: sa.Engine, statement: str) -> None:
    pool = engine.pool.recreate()  # The app's own may have no connection to spare.
    try:
        with closing(pool.connect()) as connection:
            connection.cursor().execute(statement)
    finally:
        pool.dispose()
