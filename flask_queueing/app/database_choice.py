"""What an app hands to `Queueing` about its database."""

from dataclasses import dataclass
from typing import Any

from flask import Flask

from ..drivers.sql.tables import define_tables
from ..errors import ConfigurationError
from .database import AppDatabase


@dataclass(frozen=True)
class DatabaseChoice:
    """The arguments `db`, `session` and `models`, any of which may be missing."""

    db: Any = None
    session: Any = None
    models: Any = None

    def __post_init__(self) -> None:
        if self.db is not None:
            define_tables(self.db.metadata)

    def updated(self, db: Any, session: Any, models: Any) -> "DatabaseChoice":
        """What `init_app` is given takes the place of what the constructor was given."""
        if db is None and session is None:
            db, session = self.db, self.session
        return DatabaseChoice(db, session, self.models if models is None else models)

    def open(self, app: Flask) -> AppDatabase | None:
        if self.db is None:
            return None
        if "sqlalchemy" not in app.extensions:
            raise ConfigurationError("Call db.init_app(app) before queue.init_app(app).")
        with app.app_context():
            return AppDatabase(self.db)
