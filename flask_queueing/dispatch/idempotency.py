"""`once`: database effects that happen exactly once, however often a job is delivered."""

from ..app.runtime import current_runtime
from ..errors import ConfigurationError
from ..support.ids import digest


def once(key: object) -> bool:
    """Write `key` in the current transaction. False if it is there already.

    The key commits or rolls back with the job's own writes. If another worker has written it and
    not yet committed, this waits to see which it will be.
    """
    if key is None or key == "":
        raise ValueError('once() needs a key, such as f"points:{order.id}".')
    runtime = current_runtime()
    database, tables = runtime.database, runtime.connections.app_tables
    if database is None or tables is None:
        raise ConfigurationError("once() needs the app's database. Use Queueing(app, db).")
    return tables.insert_once(digest(key), tables.connection_of(database.session()))
