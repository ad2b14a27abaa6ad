"""`once`: database effects that happen exactly once, however often a job is delivered."""

import sqlalchemy as sa

from ..app import transaction
from ..app.runtime import current_runtime
from ..attempts.attempt import Attempt
from ..drivers.sql import SqlDriver
from ..errors import ConfigurationError
from ..format.outcomes import Postponed
from ..jobs.current import CLIENT, from_current_app, running_attempt
from ..jobs.interrupts import Stop
from ..support.ids import digest
from .dispatcher import Dispatcher
from .pending import PendingWrite


def once(key: object) -> bool:
    """Write `key` in the current transaction. False if it is there already.

    The key commits or rolls back with the job's own writes. If another worker has written it and
    not yet committed, this waits to see which it will be. A job on SQLite does not wait: if it
    loses such a race, its commit is rolled back and it runs again, without using a try.
    """
    if key is None or key == "":
        raise ValueError('once() needs a key, such as f"points:{order.id}".')
    runtime = current_runtime()
    database, tables = runtime.database, runtime.connections.app_tables
    if database is None or tables is None:
        raise ConfigurationError(
            "once() needs the app's database. Use Queueing(app, db) or Queueing(app, session=...)."
        )
    name, session = digest(key), database.session()
    followed = transaction.follow_session(session)
    bind = database.test_connection() or database.engine

    def insert() -> bool:
        return tables.insert_once(name, session.connection(bind_arguments={"bind": bind}))

    def insert_or_run_again() -> None:
        if not insert():
            raise Stop(Postponed(0))

    if name in followed.once_keys and followed.once_keys[name].is_waiting:
        return False
    if tables.dialect.locks_rows or not _can_wait_for_the_commit(followed):
        return insert()
    # On SQLite, a write now would keep every other writer out until the job ends.
    if _is_taken(tables, name):
        return False
    write = followed.once_keys[name] = PendingWrite("a key of once()", insert_or_run_again)
    dispatcher: Dispatcher = from_current_app(CLIENT)
    dispatcher.write_with_commit(followed, write)
    return True


def _can_wait_for_the_commit(followed: transaction.Followed) -> bool:
    """Only a job can run again. And nothing is gained if the transaction has begun in SQLite."""
    if not isinstance(running_attempt.get(None), Attempt):
        return False
    return not any(map(transaction.is_in_sqlite_transaction, followed.writes.connections))


def _is_taken(tables: SqlDriver, name: str) -> bool:
    column = tables.tables.once.c.name
    query = sa.select(column).where(column == name)
    return tables.link.run(lambda connection: connection.scalar(query)) is not None
