"""An app that uses Flask-SQLAlchemy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy
from flask_sqlalchemy.session import Session as FlaskSession
from sqlalchemy.orm import Session, scoped_session

from ..database import AppDatabase, Engines


class ClassicDatabase(AppDatabase):
    """Create it inside its app's context.

    Tests replace `db.session` and the entries of `db.engines`, so both are looked up at each use.
    """

    url_setting = "SQLALCHEMY_DATABASE_URI"

    def __init__(self, db: SQLAlchemy) -> None:
        super().__init__(cast(Any, db.Model).registry)
        self._db = db
        self._original_sessions: scoped_session[Any] = db.session
        self._current_binds = db.engines
        binds = {key: engine for key, engine in db.engines.items() if key is not None}
        self._engines = Engines(db.engine, binds)

    @property
    def _sessions(self) -> scoped_session[Any]:
        current: object = self._db.session  # A test may have put a mock there.
        return current if isinstance(current, scoped_session) else self._original_sessions

    def engines(self) -> Engines:
        return self._engines

    def metadata(self, bind: str | None = None) -> sa.MetaData:
        return self._db.metadatas[bind]

    def session(self) -> Session:
        session: Session = self._sessions()
        return session

    def existing_session(self) -> Session | None:
        registry = self._sessions.registry
        return registry() if registry.has() else None

    def test_connection(self, bind: str | None = None) -> sa.Connection | None:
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
