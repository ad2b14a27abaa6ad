"""An app that uses plain SQLAlchemy, through a scoped session."""

from collections.abc import Callable
from typing import Any

from flask import Flask, appcontext_pushed, appcontext_tearing_down, g, has_app_context
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import ScopedRegistry

from ...jobs.current import running_attempt
from .factory import FactoryDatabase

_KEY = "_flask_queueing_sessions"  # in the `g` of an attempt: its session from each registry


class PlainDatabase(FactoryDatabase):
    """Outside of jobs, the app's session is scoped just as the app has set it up."""

    url_setting = "the URL of the app's engine"
    is_managed_by_hand = True

    def __init__(self, sessions: scoped_session[Any], models: object) -> None:
        super().__init__(sessions.session_factory, models, {})
        self._sessions = sessions

    def session(self) -> Session:
        session: Session = self._sessions()
        return session

    def existing_session(self) -> Session | None:
        try:
            exists = self._sessions.registry.has()
        except RuntimeError:  # Its scope is the request, and there is none.
            return None
        return self.session() if exists else None

    def prepare_for_jobs(self, app: Flask, run_coroutine: Callable[[Any], Any]) -> None:
        if not isinstance(self._sessions.registry, _RegistryWithAttempts):
            self._sessions.registry = _RegistryWithAttempts(self._sessions.registry)
        appcontext_pushed.connect(_open_scope, app)
        # This signal comes after the app's own teardown functions, which may use the session.
        appcontext_tearing_down.connect(_close_scope, app)


class _RegistryWithAttempts(ScopedRegistry[Session]):
    """Gives each attempt a session of its own, and leaves all other code to the app's registry.

    The app's scope is usually the thread. But an attempt can share its thread with the code that
    dispatched it, and with other async attempts.
    """

    def __init__(self, usual: ScopedRegistry[Session]) -> None:
        self._usual = usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def __call__(self) -> Session:
        if (scope := _scope()) is None:
            return self._usual()
        if self not in scope:
            scope[self] = self._usual.createfunc()
        return scope[self]

    def has(self) -> bool:
        scope = _scope()
        return self._usual.has() if scope is None else self in scope

    def set(self, obj: Session) -> None:
        if (scope := _scope()) is None:
            self._usual.set(obj)
        else:
            scope[self] = obj

    def clear(self) -> None:
        if (scope := _scope()) is None:
            self._usual.clear()
        else:
            scope.pop(self, None)


def _scope() -> dict[_RegistryWithAttempts, Session] | None:
    """`dispatch_sync` pushes no app context, so its job stays in the caller's session."""
    if running_attempt.get(None) is None or not has_app_context():
        return None
    scope: dict[_RegistryWithAttempts, Session] | None = g.get(_KEY)
    return scope


def _open_scope(app: Flask) -> None:
    if running_attempt.get(None) is not None:
        g.setdefault(_KEY, {})


def _close_scope(app: Flask, **_: object) -> None:
    for session in list(g.get(_KEY, {}).values()):
        session.close()
