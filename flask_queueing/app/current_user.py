"""Carrying Flask-Login's `current_user` into jobs.

A job gets the user's id, and the app's `user_loader` is called when it first asks for the user.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import sqlalchemy as sa
from flask import current_app, g, has_app_context, has_request_context, session

from ..errors import ConfigurationError
from .carriers import Carrier

_CARRIED = "_flask_queueing_user"  # These three are names in `g`.
_LOADING = "_flask_queueing_is_loading_user"
_LOGGED_IN = "_login_user"  # Flask-Login keeps the request's user here.


class _CarriedUser:
    """The user of a running job. For an anonymous one, `stored` is empty."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored

    @cached_property
    def user(self) -> Any:
        manager, user = _login_manager(), self.stored.get("user")
        if "id" in self.stored:
            user = manager.user_callback(self.stored["id"])
        return manager.anonymous_user() if user is None else user


def user_carrier() -> Carrier:
    _extend_flask_login()
    return Carrier(_capture, _restore)


def is_loading_user() -> bool:
    """Whether one of the app's loaders is running. Asking for the user would call it again."""
    return _LOADING in g


@cache
def _extend_flask_login() -> None:
    """Flask-Login has no user outside a request, and no hook for one. So its getter is wrapped.

    Pushing a made-up request instead would run the app's teardown functions, and would make
    `url_for` give links to localhost.
    """
    try:
        from flask_login import utils  # type: ignore[import-untyped]
    except ImportError:
        raise ConfigurationError("queue.carry_user() needs Flask-Login. Install it.") from None
    users_of_requests: Callable[[], Any] = utils._get_user  # noqa: SLF001

    def get_user() -> Any:
        if carried := _carried():
            return carried.user
        if not has_request_context() or _LOGGED_IN in g:
            return users_of_requests()
        setattr(g, _LOADING, True)
        try:
            return users_of_requests()
        finally:
            g.pop(_LOADING, None)

    utils._get_user = get_user  # noqa: SLF001


def _carried() -> _CarriedUser | None:
    """None outside a job, and in a job that has logged someone in within a request of its own."""
    if not has_app_context() or (has_request_context() and _LOGGED_IN in g):
        return None
    carried: _CarriedUser | None = g.get(_CARRIED)
    return carried


def _capture() -> dict[str, Any]:
    from flask_login import current_user

    if carried := _carried():
        return carried.stored
    if not has_request_context() or is_loading_user():
        return {}
    manager = _login_manager()
    try:
        if current_user.is_anonymous:
            return {}
        if manager.user_callback is None:  # The app has only a `request_loader`.
            return {"user": current_user}
        return {"id": current_user.get_id()}
    except sa.exc.InvalidRequestError:
        # The user cannot be read: its row is gone, or the session takes no query at this moment.
        user_id = session.get("_user_id") if _LOGGED_IN in g else None
        return {} if user_id is None else {"id": user_id}


def _restore(stored: dict[str, Any]) -> None:
    setattr(g, _CARRIED, _CarriedUser(stored))


def _login_manager() -> Any:
    if (manager := getattr(current_app, "login_manager", None)) is None:
        raise ConfigurationError("queue.carry_user() needs a LoginManager. Call its init_app(app).")
    return manager
