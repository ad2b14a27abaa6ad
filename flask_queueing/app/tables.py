"""The queue's tables in the app's own databases."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from ..drivers.sql import SqlDriver
from ..drivers.sql.binds import BindDriver
from ..drivers.sql.borrowing import borrow_when_lent
from ..drivers.sql.tables import define_tables
from ..errors import ConfigurationError
from . import transaction
from .database import AppDatabase

_LOOK_AGAIN_AFTER = 10  # seconds, at a bind that was not ready


class AppTables(Sequence[SqlDriver]):
    """The default bind has all of the tables, and each other one that can has `queue_records`.

    As a sequence it gives those that are ready now. It asks the binds only when it is read.
    """

    def __init__(self, database: AppDatabase, *, expects_jobs: bool) -> None:
        self._database = database
        for engine in [database.engine, *database.other_engines]:
            transaction.watch_engine(engine)
        _refuse_a_database_for_each_thread(database.engine)
        tables = define_tables(database.metadata())
        self.default = SqlDriver(
            database.engine, tables, expects_jobs=expects_jobs, url_setting=database.url_setting
        )
        self._lend_to(self.default, None)
        self.binds: list[BindDriver] = []
        for name, engine in database.binds.items():
            with suppress(ConfigurationError):  # The queue does not support that kind of database.
                self._add_bind(name, engine)

    def __iter__(self) -> Iterator[SqlDriver]:
        yield self.default
        yield from (bind for bind in self.binds if bind.is_ready(trust_for=_LOOK_AGAIN_AFTER))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: Any) -> Any:
        return list(iter(self))[position]

    def of(self, engine: sa.Engine) -> SqlDriver | None:
        """Those of one of the app's engines, if it has them."""
        if engine is self.default.link.app_engine:
            return self.default
        for bind in self.binds:
            if engine is bind.link.app_engine and bind.is_ready():
                return bind
        return None

    def reached_by(self, connection: sa.Connection) -> SqlDriver | None:
        """Like `of`, and also for another engine with the same pool or URL as one of the app's."""
        engine = connection.engine
        if found := self.of(engine):
            return found
        for tables in [self.default, *self.binds]:
            if engine.pool is tables.link.app_engine.pool or _reaches(engine, tables):
                return self.of(tables.link.app_engine)
        return None

    def close(self) -> None:
        for tables in [self.default, *self.binds]:
            tables.close()

    def _add_bind(self, name: str, engine: sa.Engine) -> None:
        """Its table joins its metadata, so that the app's own tools create it and keep it."""
        metadata = self._database.metadata(name)
        _refuse_a_database_for_each_thread(engine)
        bind = BindDriver(name, engine, metadata.schema, self._database.url_setting)
        records = bind.tables.records
        # Alembic refuses a table that is in two sets of metadata for one database.
        is_shared = any(
            _reaches(engine, other) and other.tables.records.key == records.key
            for other in [self.default, *self.binds]
        )
        if not is_shared and records.key not in metadata.tables:
            records.to_metadata(metadata)
        self._lend_to(bind, name)
        self.binds.append(bind)

    def _lend_to(self, tables: SqlDriver, bind: str | None) -> None:
        find_lent = partial(self._database.test_connection, bind)
        borrow_when_lent(tables.link, find_lent, transaction.borrowing)


def _refuse_a_database_for_each_thread(engine: sa.Engine) -> None:
    """Both Flask extensions choose `StaticPool` for an in-memory database. SQLAlchemy does not."""
    is_in_memory = engine.name == "sqlite" and engine.url.database in (None, "", ":memory:")
    if is_in_memory and not isinstance(engine.pool, sa.StaticPool):
        raise ConfigurationError(
            "The queue needs one in-memory database for all threads. Add poolclass=StaticPool "
            'and connect_args={"check_same_thread": False} to create_engine().'
        )


def _reaches(engine: sa.Engine, tables: SqlDriver) -> bool:
    """Each engine has an in-memory database of its own, whatever its URL."""
    return engine.url == tables.link.app_engine.url and not tables.link.in_memory
