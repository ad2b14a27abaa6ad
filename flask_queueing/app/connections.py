"""Picking a store. Only this module gives a meaning to the names `database`, `redis` and `sync`."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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


@dataclass(frozen=True, slots=True, eq=False)
class Connection:
    """A store, with what the rest of the code has to know about it."""

    name: str
    driver: Driver
    # The SQL tables that it needs: for its jobs, or for its outbox.
    tables: SqlDriver | None = None
    # A dispatch is written to those tables inside the app's own transaction.
    joins_transactions: bool = False
    # Its jobs run in the process that dispatches them.
    runs_inline: bool = False
    # A dispatch cannot go ahead while the app's session holds SQLite's write lock.
    needs_write_lock: bool = False
    # Its jobs outlive the process, and so can be delivered twice.
    is_durable: bool = True

    @property
    def has_outbox(self) -> bool:
        return self.tables is not None and self.tables is not self.driver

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
        # The queue's tables in the app's own database, if it has one.
        self.app_tables: SqlDriver | None = None
        if database is not None:
            self.app_tables = SqlDriver(database.engine, define_tables(database.metadata))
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
        tables = self.app_tables
        return tables if tables and tables.link.app_engine is engine else None

    def all_tables(self) -> list[SqlDriver]:
        """The queue's tables in each of the app's databases that has them."""
        return [self.app_tables] if self.app_tables else []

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
        drivers = {connection.driver for connection in self._opened.values()}
        for driver in filter(None, {*drivers, self.app_tables}):
            driver.close()

    def _open(self, name: str) -> Connection:
        if name == "sync":
            return Connection(
                name, MemoryDriver(), runs_inline=True, needs_write_lock=True, is_durable=False
            )
        if name == "redis":
            from ..drivers.rq import RqDriver

            outbox = self.app_tables if self._settings.outbox else None
            redis = RqDriver(self._settings.require_redis_url())
            return Connection(name, redis, outbox, joins_transactions=outbox is not None)
        if tables := self.app_tables:
            return Connection(name, tables, tables, joins_transactions=True, needs_write_lock=True)
        tables = self._open_own_file()
        return Connection(name, tables, tables)

    def _open_own_file(self) -> SqlDriver:
        self._own_file.parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(self._own_file)))
        driver = SqlDriver(engine, define_tables(sa.MetaData()))
        if schema.missing_parts(driver):
            schema.migrate(driver)
        return driver
