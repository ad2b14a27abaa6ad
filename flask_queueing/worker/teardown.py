"""Making the end of each job's app context cheaper."""

from collections.abc import Callable
from typing import Any

from flask import Flask


def remember_plain_teardowns(app: Flask) -> None:
    """At every teardown, Flask finds out anew whether each function is async.

    That takes a tenth of a tiny job's time, and the answer never changes.
    """
    ensure_sync = app.ensure_sync
    plain = {id(each): each for each in app.teardown_appcontext_funcs if ensure_sync(each) is each}

    def ensure_sync_quickly(function: Callable[..., Any]) -> Callable[..., Any]:
        return function if id(function) in plain else ensure_sync(function)

    app.ensure_sync = ensure_sync_quickly  # type: ignore[method-assign, assignment]
