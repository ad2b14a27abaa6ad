"""Picking a store. Only this module gives a meaning to the names `database`, `redis` and `sync`."""

import logging
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import sqlalchemy as sa
from flask import Flask

from ..drivers.base import Driver, Risk
from ..drivers.memory import MemoryDriver
from ..drivers.sql import SqlDriver, schema
from ..jobs.flows import connection_of
from ..jobs.options import CONNECTIONS
from . import left_behind
from .database import AppDatabase, Engines
from .own_database import OwnDatabase
from .settings import Settings
from .tables import AppTables

log = logging.getLogger("flask_queueing")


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
        if isinstance(self.driver, SqlDriver) and self.driver is not self.tables:
            schema.check(self.driver, indexes=indexes)


class Connections:
    """One app's connections. Each is opened on first use."""

    def __init__(self, app: Flask, settings: Settings, database: AppDatabase | None) -> None:
        self._settings = settings
        self._database = database
        self._own = OwnDatabase(app, settings.database_url)
        self._lock = threading.RLock()
        self._opened: dict[str, Connection] = {}
        self._replacements: dict[str, Connection] = {}
        self._engines: Engines | None = None  # those that `_tables` and `_opened` were made for
        self._tables: AppTables | None = None
        # A mistake in the settings should stop the app's start, and not its first dispatch.
        self.follow_engines()
        if settings.connection == "redis":
            _ = self._redis  # It connects later, but no request should wait for the import of RQ.
        elif settings.connection == "database" and database is None:
            self._own.url(None)

    @property
    def databases(self) -> AppTables | None:
        """The queue's tables in the app's databases, if the app has any."""
        self._use_current_engines()
        return self._tables

    @property
    def app_tables(self) -> SqlDriver | None:
        """The queue's tables in the app's default bind, if the app has a database."""
        databases = self.databases
        return None if databases is None else databases.default

    def get(self, name: str | None = None) -> Connection:
        """Without a name, this is `QUEUE_CONNECTION`."""
        name = name or self._settings.connection
        if self._replacements:
            return self._replacements[name]
        self._use_current_engines()
        if name not in self._opened:
            with self._lock:
                if name not in self._opened:
                    self._opened[name] = self._open(name)
        return self._opened[name]

    def follow_engines(self) -> None:
        """Start listening to the app's engines, if it has any yet."""
        if self._database and self._database.is_bound:
            self._use_current_engines()

    def sql_stores(self) -> list[SqlDriver]:
        """The databases that need all of the queue's tables: the app's, and the queue's own."""
        stores = [self.app_tables] if self.app_tables else []
        if self._settings.database_url or self._settings.connection == "database":
            own = self.get("database").driver
            stores += [own] if isinstance(own, SqlDriver) and own not in stores else []
        return stores

    def jobs_left_behind(self) -> Iterator[Risk]:
        """What is still in the databases where the `database` connection may have been before."""
        if "database" not in self.existing_stores():
            yield from left_behind.in_instance_file(self._own)
            return
        current, former = self.get("database").driver, self.app_tables
        if not isinstance(current, SqlDriver):
            return
        if not self._own.is_the_file(current.link.app_engine.url):
            yield from left_behind.in_instance_file(self._own)
        if former and former is not current:
            yield from left_behind.in_app_database(former, current)

    def tables_in(self, engine: sa.Engine) -> SqlDriver | None:
        """The queue's tables in one of the app's databases, if it has them."""
        databases = self.databases
        return None if databases is None else databases.of(engine)

    def all_tables(self) -> Sequence[SqlDriver]:
        """The queue's tables in each of the app's databases that has them."""
        databases = self.databases
        return () if databases is None else databases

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
        names = ["database"] if self._database or self._own.may_hold_jobs() else []
        return [*names, "redis"] if self._settings.redis_url else names

    @contextmanager
    def replaced_by(self, driver: Driver) -> Iterator[None]:
        """Inside this block, every name leads to `driver`."""
        previous = self._replacements
        self._replacements = {
            name: Connection(name, driver, is_durable=False) for name in CONNECTIONS
        }
        try:
            yield
        finally:
            self._replacements = previous

    def close(self) -> None:
        for connection in self._opened.values():
            connection.driver.close()
        if self._tables is not None:
            self._tables.close()

    def _use_current_engines(self) -> None:
        """Jobs belong with the data, so the queue follows a session that is bound anew."""
        if self._database is None or self._database.engines() is self._engines:
            return
        with self._lock:
            if (engines := self._database.engines()) is self._engines:
                return
            has_queue = self._own.url(engines) is None
            expects_jobs = has_queue and self._settings.connection == "database"
            tables = AppTables(self._database, expects_jobs=expects_jobs)
            self.close()
            self._tables, self._opened, self._engines = tables, {}, engines

    @cached_property
    def _redis(self) -> Driver:
        from ..drivers.rq import RqDriver

        return RqDriver(self._settings.require_redis_url())

    def _open(self, name: str) -> Connection:
        engines = [self._engines.default, *self._engines.binds.values()] if self._engines else []
        if name == "sync":
            inline = Connection(name, MemoryDriver(), runs_inline=True, is_durable=False)
            return _writing_to(engines, inline)  # Its jobs may write to any of them.
        store = self._redis if name == "redis" else self._open_sql()
        if store is not self.app_tables and not (self._settings.outbox and engines):
            return Connection(name, store, store if isinstance(store, SqlDriver) else None)
        return _writing_to(engines[:1], Connection(name, store, self.app_tables, self.databases))

    def _open_sql(self) -> SqlDriver:
        url = self._own.url(self._engines)
        store = self._own.open(url) if url else self.app_tables
        assert store is not None
        if not self._own.is_the_file(store.link.app_engine.url):
            for risk in left_behind.in_instance_file(self._own):
                log.warning("%s %s", risk.problem, risk.fix)
        return store


def _writing_to(engines: list[sa.Engine], connection: Connection) -> Connection:
    files = frozenset(engine.url.database for engine in engines if engine.name == "sqlite")
    return replace(connection, shares_app_database=bool(engines), sqlite_files=files)
