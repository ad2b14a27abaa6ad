"""One app's queue: its settings, its stores, and what has been registered for it."""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from flask import Flask, current_app
from sqlalchemy.orm import Session

from .config import Settings
from .drivers.base import Driver
from .drivers.memory import MemoryDriver
from .drivers.sql import SqlDriver, schema
from .drivers.sql.tables import define_tables
from .errors import ConfigurationError
from .registrations import Registrations
from .services import Services

if TYPE_CHECKING:
    from flask_sqlalchemy import SQLAlchemy

    from .admin import Admin
    from .crypto import Cipher
    from .dispatch import Dispatcher
    from .inline import InlineWorker
    from .listeners import Listeners
    from .outbox import Outbox
    from .testing import Fake

EXTENSION = "queueing"


class Runtime:
    """The parts above this one are imported on first use, because they all lean on it."""

    packages: set[str]  # the app's own top-level packages
    listeners: "Listeners"
    dispatcher: "Dispatcher"

    def __init__(self, app: Flask, db: "SQLAlchemy | None", registered: Registrations) -> None:
        self.app = app
        self.db = db
        self.settings = Settings.read(app.config)
        self.registered = registered
        self.middleware = registered.middleware
        self.carriers = registered.carriers
        self.services = Services(registered.factories)
        self.fake: Fake | None = None
        self._drivers: dict[str, Driver] = {}
        self._lock = threading.RLock()
        if db is not None:
            self._drivers["database"] = SqlDriver(db.engine, define_tables(db.metadata))
        if self.settings.connection == "redis":
            self.real_driver("redis")  # It connects later. No request should wait for the import.

    def driver(self, connection: str | None = None) -> Driver:
        if self.fake is not None:
            return self.fake._worker.driver
        return self.real_driver(connection or self.settings.connection)

    def real_driver(self, connection: str) -> Driver:
        if connection not in self._drivers:
            with self._lock:
                if connection not in self._drivers:
                    self._drivers[connection] = self._connect(connection)
        return self._drivers[connection]

    @property
    def sql(self) -> SqlDriver:
        driver = self.real_driver("database")
        assert isinstance(driver, SqlDriver)
        return driver

    def database_for(self, connection: str) -> SqlDriver | None:
        """The app's database, if dispatches to this connection are written in its transactions."""
        outboxed = connection == "redis" and self.settings.outbox
        shares = (
            self.db is not None and self.fake is None and (connection == "database" or outboxed)
        )
        return self.sql if shares else None

    def session(self, *, create: bool = False) -> Session | None:
        """This app context's session, if it has one."""
        if self.db is not None and (create or self.db.session.registry.has()):
            return self.db.session()
        return None

    def admin(self, connection: str | Driver | None = None) -> "Admin":
        from .admin import Admin

        return Admin(
            self, connection if isinstance(connection, Driver) else self.driver(connection)
        )

    @cached_property
    def outbox(self) -> "Outbox":
        from .outbox import Outbox

        return Outbox(self.sql, self.real_driver("redis"))

    @cached_property
    def sync(self) -> "InlineWorker":
        from .inline import InlineWorker

        driver = self.real_driver("sync")
        assert isinstance(driver, MemoryDriver)
        return InlineWorker(self, driver)

    @cached_property
    def cipher(self) -> "Cipher":
        from .crypto import Cipher

        return Cipher(self.app)

    def close(self) -> None:
        for driver in self._drivers.values():
            driver.close()

    def _connect(self, connection: str) -> Driver:
        if connection == "sync":
            return MemoryDriver()
        if connection == "redis":
            from .drivers.rq import RqDriver

            return RqDriver(self.settings.require_redis_url())
        path = Path(self.app.instance_path, "queue.sqlite3")
        path.parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        driver = SqlDriver(engine, define_tables(sa.MetaData()))
        if schema.missing_parts(driver):
            schema.migrate(driver)
        return driver


def current_runtime() -> Runtime:
    try:
        runtime: Runtime = current_app._get_current_object().extensions[EXTENSION]  # type: ignore[attr-defined]
    except RuntimeError:
        raise ConfigurationError(
            "This needs an app. Wrap it in `with app.app_context():`."
        ) from None
    except KeyError:
        raise ConfigurationError("This app has no queue. Call queue.init_app(app).") from None
    return runtime
