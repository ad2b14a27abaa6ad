"""What an app hands to `Queueing` about its database."""

import sys
from dataclasses import dataclass
from typing import Any

from flask import Flask
from sqlalchemy.orm import scoped_session, sessionmaker

from ..drivers.sql.tables import define_tables
from ..errors import ConfigurationError
from .database import AppDatabase
from .styles.factory import metadata_of
from .styles.plain import PlainDatabase

_CLASSIC, _LITE = "flask_sqlalchemy", "flask_sqlalchemy_lite"


@dataclass(frozen=True)
class DatabaseChoice:
    """The arguments `db`, `session` and `models`, any of which may be missing."""

    db: Any = None
    session: Any = None
    models: Any = None

    def __post_init__(self) -> None:
        """The tables join the metadata at once, because Alembic may read it without an app."""
        self._check_db_and_session()
        if _is_from(_CLASSIC, self.db):
            if self.models is not None and metadata_of(self.models) is not self.db.metadata:
                raise ConfigurationError("Flask-SQLAlchemy knows its models. Leave out `models`.")
            define_tables(self.db.metadata)
        elif self.models is not None:
            if (metadata := metadata_of(self.models)) is None:
                raise ConfigurationError(
                    f"`models` is wrong: a {type(self.models).__name__} has no metadata. "
                    "Pass the base class of your models, or a MetaData."
                )
            define_tables(metadata)

    def updated(self, db: Any, session: Any, models: Any) -> "DatabaseChoice":
        """What `init_app` is given takes the place of what the constructor was given."""
        if db is None and session is None:
            db, session = self.db, self.session
        return DatabaseChoice(db, session, self.models if models is None else models)

    def open(self, app: Flask) -> AppDatabase | None:
        if self.session is not None:
            return PlainDatabase(self.session, self.models)
        if self.db is None:
            if self.models is not None:
                raise ConfigurationError("`models` needs a database. Pass `db` or `session` too.")
            return None
        if "sqlalchemy" not in app.extensions:
            raise ConfigurationError("Call db.init_app(app) before queue.init_app(app).")
        # Each of these imports its extension, which an app of the other style may lack.
        with app.app_context():
            if _is_from(_LITE, self.db):
                from .styles.lite import LiteDatabase

                return LiteDatabase(self.db, self.models)
            from .styles.classic import ClassicDatabase

            return ClassicDatabase(self.db)

    def _check_db_and_session(self) -> None:
        db, session = self.db, self.session
        if db is not None and session is not None:
            raise ConfigurationError("Pass either `db` or `session`, and not both.")
        if db is not None and not (_is_from(_CLASSIC, db) or _is_from(_LITE, db)):
            raise ConfigurationError(
                f"`db` is wrong: a {type(db).__name__} is not the SQLAlchemy object of "
                "Flask-SQLAlchemy or Flask-SQLAlchemy-Lite. With plain SQLAlchemy, write "
                "Queueing(app, session=your_scoped_session)."
            )
        if session is not None and not (
            isinstance(session, scoped_session)
            and isinstance(session.session_factory, sessionmaker)
        ):
            raise ConfigurationError(
                "`session` is wrong: the queue has to find the session that a view or a job is "
                "using. Pass the result of scoped_session(sessionmaker(engine))."
            )


def _is_from(extension: str, db: object) -> bool:
    """This imports nothing. If the app has not imported an extension, `db` cannot be its object."""
    module = sys.modules.get(extension)
    return module is not None and isinstance(db, module.SQLAlchemy)
