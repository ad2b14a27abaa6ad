"""`once`: database effects that happen exactly once, however often a job is delivered."""

from .errors import ConfigurationError
from .message import digest
from .runtime import current_runtime


def once(key: object) -> bool:
    """Write `key` in the current transaction. False if it is there already.

    The key commits or rolls back with the job's own writes. If another worker has written it and
    not yet committed, this waits to see which it will be.
    """
    if key is None or key == "":
        raise ValueError('once() needs a key, such as f"points:{order.id}".')
    runtime = current_runtime()
    if (session := runtime.session(create=True)) is None:
        raise ConfigurationError("once() needs the app's database. Use Queueing(app, db).")
    database = runtime.sql
    within = session.connection(bind_arguments={"bind": database.link.app_engine})
    return database.insert_once(digest(key), within)
