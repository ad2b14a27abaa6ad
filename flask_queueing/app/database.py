"""The app's own database. This is the only module that knows it comes from Flask-SQLAlchemy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa
from flask_sqlalchemy.session import Session as FlaskSession
from sqlalchemy.orm import Session, scoped_session

from .models import AppModels

if TYPE_CHECKING:
    from flask_sqlalchemy import SQLAlchemy


class AppDatabase:
    """One app's engines, models and sessions. Create it inside that app's context.

    Tests replace `db.session` and the entries of `db.engines`, so both are looked up at each use.
    """

    def __init__(self, db: "SQLAlchemy") -> None:
        self._db = db
        self._original_sessions: scoped_session[Any] = db.session
        self._current_binds = db.engines
        self.engine: sa.Engine = db.engine
        self.binds = {key: engine for key, engine in db.engines.items() if key is not None}
        self.other_engines = list(self.binds.values())
        self.models = AppModels(cast(Any, db.Model).registry, self.session)

    @property
    def _sessions(self) -> scoped_session[Any]:
        current: object = self._db.session  # A test may have put a mock there.
        return current if isinstance(current, scoped_session) else self._original_sessions

    def metadata(self, bind: str | None = None) -> sa.MetaData:
        return self._db.metadatas[bind]

    def session(self) -> Session:
        """This app context's session, which is made on first use."""
        session: Session = self._sessions()
        return session

    def existing_session(self) -> Session | None:
        return self.session() if self._sessions.registry.has() else None

    def test_connection(self, bind: str | None = None) -> sa.Connection | None:
        """The connection whose transaction a fixture has wrapped the current test in, if any."""
        found: object = self._current_binds.get(bind)
        if bind is None and not isinstance(found, sa.Connection):
            factory = self._sessions.session_factory
            # Flask-SQLAlchemy's own sessions ignore the `bind` that they are made with.
            if factory.kw.get("bind") and factory.class_.get_bind is not FlaskSession.get_bind:
                found = factory.kw["bind"]
        return found if isinstance(found, sa.Connection) and found.in_transaction() else None

    @contextmanager
    def session_set_aside(self) -> Iterator[None]:
        """A test's `db.session` may be one for all app contexts. Jobs must not close that one."""
        registry, session = self._sessions.registry, self.existing_session()
        if session is None:
            yield
            return
        registry.clear()
        try:
            yield
        finally:
            registry.set(session)
