"""Hooking into an app, so that its dispatches can follow its transactions."""

from ..app import transaction
from ..app.runtime import Runtime
from .dispatcher import Dispatcher
from .holding import watch_views


def watch_transactions(runtime: Runtime, dispatcher: Dispatcher) -> None:
    transaction.watch_sessions()
    if (database := runtime.database) is None:
        return
    for engine in [database.engine, *database.other_engines]:
        transaction.watch_engine(engine)
    watch_views(runtime.app)
    # Teardown functions run last to first, so this one sees the session before it closes.
    runtime.app.teardown_appcontext(dispatcher.teardown)
