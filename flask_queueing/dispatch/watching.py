"""Hooking into an app, so that its dispatches can follow its transactions."""

from collections.abc import Callable
from typing import Any

from flask import Flask, appcontext_pushed

from ..app import transaction
from ..app.runtime import EXTENSION, Runtime
from ..attempts.awaiting import resolve
from ..jobs.current import CLIENT
from .dispatcher import Dispatcher
from .holding import watch_views


def watch_transactions(runtime: Runtime, dispatcher: Dispatcher) -> None:
    transaction.watch_sessions()
    if (database := runtime.database) is None:
        return
    database.prepare_for_jobs(runtime.app, resolve)
    watch_views(runtime.app)
    # Teardown functions run last to first, so this one sees the session before it closes.
    runtime.app.teardown_appcontext(dispatcher.teardown)
    if database.is_managed_by_hand:
        appcontext_pushed.connect(_catch_up, runtime.app)


def _catch_up(app: Flask) -> None:
    """Since `init_app`, the app may have bound its session, or added a teardown that closes it."""
    app.extensions[EXTENSION].connections.follow_engines()
    ours: Callable[..., Any] = app.extensions[CLIENT].teardown
    functions = app.teardown_appcontext_funcs
    if functions[-1] != ours:
        # This is a new list, because another thread may be going through the old one.
        app.teardown_appcontext_funcs = [*(each for each in functions if each != ours), ours]
