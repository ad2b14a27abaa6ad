"""The app's own database. This is the only module that knows it comes from Flask-SQLAlchemy."""

from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from .models import AppModels

if TYPE_CHECKING:
    from flask_sqlalchemy import SQLAlchemy


class AppDatabase:
    """One app's engines, models and sessions. Create it inside that app's context."""

    def __init__(self, db: "SQLAlchemy") -> None:
        self.engine: sa.Engine = db.engine
        self.other_engines = [engine for key, engine in db.engines.items() if key is not None]
        self.metadata: sa.MetaData = db.metadata
        self.models = AppModels(cast(Any, db.Model).registry, self.session)
        self.sessions = db.session  # Listeners for all of the app's sessions are attached to this.

    def session(self) -> Session:
        """This app context's session, which is made on first use."""
        return self.sessions()

    def existing_session(self) -> Session | None:
        return self.sessions() if self.sessions.registry.has() else None
