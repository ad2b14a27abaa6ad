"""Picking a store. Only this module gives a meaning to the names `database`, `redis` and `sync`."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa
from flask import Flask

from ..drivers.base import Driver
from ..drivers.memory import MemoryDriver
from ..drivers.sql import SqlDriver, schema
from ..drivers.sql.tables import define_tables
from ..jobs.flows import connection_of
from ..jobs.options import CONNECTIONS
from .database import AppDatabase
from .settings import Settings
from .tables import AppTables


@dataclass(frozen=True, slots=True, eq=False)
class Connection:
    """A store, with what the rest of the code has to know about it."""

    name: str
    driver: Driver
    # The SQL tables that it needs: for its jobs, or for its outbox.
    tables: SqlDriver | None = None
    # With these, a dispatch is written inside the app's own transaction, in whichever bind.
    outbox_tables: AppTables | None = None
    # Its jobs run in the process that dispatches them.
    runs_inline: bool = False
    # A dispatch may write to the app's database, on a connection that is not the caller's.
    shares_app_database: bool = False
    # The SQLite files that it may write to in that way.
    sqlite_files: frozenset[str | None] = frozenset()
    # Its jobs outlive the process, and so can be delivered twice.
    is_durable: bool = True

    @property
    def has_outbox(self) -> bool:
        """Whether its workers have to relay entries from the app's databases."""
        return self.outbox_tables is not None

    @property
    def relays_elsewhere(self) -> bool:
        """Whether it has an outbox, and its store is not one of the app's databases."""
        return self.outbox_tables is not None and self.tables is not self.driver

    def check_tables(self, *, indexes: bool = False) -> None:
        """Raise `SchemaError` if the tables that it needs are missing or out of date."""
        if self.tables is not None:
            schema.check(self.tables, indexes=indexes)


class Connections:
    """One app's connections. Each is opened on first use."""

    def __init__(self, app: Flask, settings: Settings, database: AppDatabase | None) -> None:
        self._settings = settings
        self._own_file = Path(app.instance_path, "queue.sqlite3")  # for an app without a database
        self._opened: dict[str, Connection] = {}
        self._lock = threading.RLock()
        self._database = database
        expects_jobs = settings.connection == "database"
        self.databases = AppTables(database, expects_jobs=expects_jobs) if database else None
        # The queue's tables in the app's default bind, if the app has a database.
        self.app_tables = None if self.databases is None else self.databases.default
        if settings.connection == "redis":
            self.get()  # It connects later, but no request should wait for the import of RQ.

    def get(self, name: str | None = None) -> Connection:
        """Without a name, this is `QUEUE_CONNECTION`."""
        name = name or self._settings.connection
        if name not in self._opened:
            with self._lock:
                if name not in self._opened:
                    self._opened[name] = self._open(name)
        return self._opened[name]

    def tables_in(self, engine: sa.Engine) -> SqlDriver | None:
        """The queue's tables in one of the app's databases, if it has them."""
        return None if self.databases is None else self.databases.of(engine)

    def all_tables(self) -> Sequence[SqlDriver]:
        """The queue's tables in each of the app's databases that has them."""
        return () if self.databases is None else self.databases

    def name_for(self, item: object) -> str:
        """The connection that a job, a chain or a batch goes to, unless its dispatch picks one."""
        return connection_of(item) or self._settings.connection

    def in_use(self, named_by_jobs: Collection[str | None]) -> list[str]:
        """The default connection, and then each other store that a job class names."""
        stores = ["database", "redis"] if self._settings.redis_url else ["database"]
        named = [name for name in stores if name in named_by_jobs]
        return list(dict.fromkeys([self._settings.connection, *named]))

    def existing_stores(self) -> list[str]:
        """The connections that may hold jobs. Asking does not create the instance's SQLite file."""
        names = ["database"] if self.app_tables or self._own_file.exists() else []
        return [*names, "redis"] if self._settings.redis_url else names

    @contextmanager
    def replaced_by(self, driver: Driver) -> Iterator[None]:
        """Inside this block, every name leads to `driver`."""
        previous = self._opened
        self._opened = {name: Connection(name, driver, is_durable=False) for name in CONNECTIONS}
        try:
            yield
        finally:
            self._opened = previous

    def close(self) -> None:
        for connection in self._opened.values():
            connection.driver.close()
        if self.databases is not None:
            self.databases.close()

    def _open(self, name: str) -> Connection:
        engines = [self._database.engine, *self._database.other_engines] if self._database else []
        if name == "sync":
            inline = Connection(name, MemoryDriver(), runs_inline=True, is_durable=False)
            return _writing_to(engines, inline)  # Its jobs may write to any of them.
        if name == "redis":
            from ..drivers.rq import RqDriver

            redis = RqDriver(self._settings.require_redis_url())
            if not self._settings.outbox:
                return Connection(name, redis)
            return _writing_to(
                engines[:1], Connection(name, redis, self.app_tables, self.databases)
            )
        tables = self.app_tables or self._open_own_file()
        return _writing_to(engines[:1], Connection(name, tables, tables, self.databases))

    def _open_own_file(self) -> SqlDriver:
        self._own_file.parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(self._own_file)))
        driver = SqlDriver(engine, define_tables(sa.MetaData()))
        if schema.missing_parts(driver):
            schema.migrate(driver)
        return driver


def _writing_to(engines: list[sa.Engine], connection: Connection) -> Connection:
    files = frozenset(engine.url.database for engine in engines if engine.name == "sqlite")
    return replace(connection, shares_app_database=bool(engines), sqlite_files=files)
