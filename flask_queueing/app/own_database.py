"""A database that is the queue's alone: `QUEUE_DATABASE_URL`, or a file in the instance folder."""

from pathlib import Path

import sqlalchemy as sa
from flask import Flask

from ..drivers.sql import SqlDriver, schema
from ..drivers.sql.tables import define_tables
from ..errors import ConfigurationError
from . import database_url
from .database import Engines

FILE_NAME = "queue.sqlite3"
_APP_SETTINGS = ("SQLALCHEMY_DATABASE_URI", "SQLALCHEMY_ENGINES")


class OwnDatabase:
    """Decides whether the `database` connection has a database of its own, and opens that."""

    def __init__(self, app: Flask, url: sa.URL | None) -> None:
        self.file = Path(app.instance_path, FILE_NAME)
        self.file_url = sa.URL.create("sqlite", database=str(self.file))
        self._chosen = url and database_url.in_folder(url, app.instance_path)
        if self._chosen:
            database_url.engine_for(self._chosen)  # A missing driver should stop the app's start.
        self._app_setting = next((name for name in _APP_SETTINGS if app.config.get(name)), None)

    def url(self, engines: Engines | None) -> sa.URL | None:
        """None if the queue is in the app's own database."""
        chosen = self._chosen
        if engines is None:
            return chosen or self._file_unless_the_app_has_better()
        if chosen is None or database_url.is_same_database(chosen, engines.default.url):
            return None
        for name, engine in engines.binds.items():
            # A dispatch would wait for the lock of its own caller.
            if engine.name == "sqlite" and database_url.is_same_database(chosen, engine.url):
                raise ConfigurationError(
                    f"QUEUE_DATABASE_URL is the SQLite file of the bind {name}. "
                    "Give the queue a file of its own."
                )
        return chosen

    def may_hold_jobs(self) -> bool:
        """For an app without a database. Asking does not create the file."""
        return self._chosen is not None or (self.file.exists() and not self._app_setting)

    def is_the_file(self, url: sa.URL) -> bool:
        return database_url.is_same_database(url, self.file_url)

    def open(self, url: sa.URL) -> SqlDriver:
        """The file in the instance folder needs no `flask queue migrate`."""
        if url.get_backend_name() == "sqlite":
            _make_folder(Path(url.database or "").parent)
        engine, tables = database_url.engine_for(url), define_tables(sa.MetaData())
        driver = SqlDriver(engine, tables, url_setting="QUEUE_DATABASE_URL")
        if self.is_the_file(url) and schema.missing_parts(driver):
            schema.migrate(driver)
        return driver

    def _file_unless_the_app_has_better(self) -> sa.URL:
        """With a local file, a worker on another machine would never see the app's jobs."""
        if self._app_setting is None:
            return self.file_url
        message = (
            f"This app sets {self._app_setting}, but the queue has not been given its database. "
            "Write Queueing(app, db) or Queueing(app, session=...), or set QUEUE_DATABASE_URL."
        )
        if self.file.exists():
            message += (
                f" Its jobs have been kept in {self.file} so far. "
                f"To go on with that file, set QUEUE_DATABASE_URL to sqlite:///{FILE_NAME}."
            )
        raise ConfigurationError(message)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"The queue cannot create the folder {folder} ({error.strerror}). "
            "Create it, or set QUEUE_DATABASE_URL to another place."
        ) from None
