"""Records in one of the app's further databases, so that they can commit with the data there."""

import logging
import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from enum import Enum, auto
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable, DropTable

from ...errors import QueueError
from ..base import Transaction
from .driver import SqlDriver
from .home import Home, HomeFinder
from .link import first_line
from .tables import define_tables

log = logging.getLogger("flask_queueing")

T = TypeVar("T")

_LONGEST_NAME = 64
_MAY_FAIL = "flask_queueing_may_fail"  # an execution option
_WRITE_GRANT = re.compile(r"GRANT .*\b(ALL PRIVILEGES|INSERT|UPDATE|DELETE)\b.* ON ")
_POSTGRESQL_CAN_WRITE = """
    SELECT current_setting('transaction_read_only') = 'off' AND (
        has_schema_privilege(current_schema(), 'CREATE') OR EXISTS (
            SELECT FROM pg_class WHERE relkind = 'r'
            AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE')
        )
    )
"""


class BindState(Enum):
    READY = auto()
    LACKS_TABLE = auto()
    READ_ONLY = auto()
    UNREACHABLE = auto()


class _BindHomeFinder(HomeFinder):
    """A bind will never have `queue_jobs`, so its home is wherever a new table would go."""

    def find(self, connection: sa.Connection) -> Home:
        return super().find(connection)._replace(is_certain=True)


class BindDriver(SqlDriver):
    """The `queue_records` of one bind. It holds outbox entries and commit logs, and no jobs.

    Its keys begin with the bind's name. So two binds that lead to one database do not meet, and a
    replica's copy of the default bind's records is not mistaken for the bind's own.
    """

    def __init__(self, name: str, engine: sa.Engine, schema: str | None, url_setting: str) -> None:
        tables = define_tables(sa.MetaData(schema=schema))
        super().__init__(engine, tables, expects_jobs=False, url_setting=url_setting)
        self._finder = _BindHomeFinder(self.link, schema)
        self.name = name
        self._prefix = f"bind:{name[:_LONGEST_NAME]}:"
        self._is_ready = False
        self._looked_at: float | None = None
        sa.event.listen(engine, "before_execute", self._around_ddl, retval=True)

    def is_ready(self, *, trust_for: float = 0) -> bool:
        """Whether it takes records. A yes stands, and a no stands for `trust_for` seconds."""
        now = time.monotonic()
        if not self._is_ready and (self._looked_at is None or now - self._looked_at >= trust_for):
            self._is_ready = self.state() is BindState.READY
            self._looked_at = time.monotonic()
        return self._is_ready

    def state(self) -> BindState:
        try:
            return self.link.run(self._examine)
        except QueueError:
            return BindState.UNREACHABLE

    def create_table(self) -> None:
        def create(connection: sa.Connection) -> None:
            self.tables_at_home(connection).records.create(connection)

        self._looked_at = None
        try:
            self.link.run(create, atomic=True)
        except QueueError:
            if not self.is_ready():  # Otherwise another process has just created it.
                raise

    def transact(self, work: Callable[[Transaction], T], within: sa.Connection | None = None) -> T:
        """Only records can be changed, and what `work` reads is not locked."""

        def run(outer: Transaction) -> T:
            tx = Transaction(self)
            result = work(tx)
            for key, record in tx.close().records.items():
                if record is None:
                    outer.delete(self._prefix + key)
                else:
                    outer.put(self._prefix + key, msgspec.Raw(record[0]), record[1])
            return result

        return super().transact(run, within)

    def add_record(
        self, key: str, value: object, ttl: float | None = None, within: sa.Connection | None = None
    ) -> bool:
        return super().add_record(self._prefix + key, value, ttl, within)

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        return self._without_prefix(super().read([self._prefix + key for key in keys]))

    def scan(
        self, prefix: str, limit: int | None = None, offset: int = 0, *, reverse: bool = False
    ) -> dict[str, bytes]:
        found = super().scan(self._prefix + prefix, limit, offset, reverse=reverse)
        return self._without_prefix(found)

    def purge(self) -> bool:
        records = self.link.run(self.tables_at_home).records.c
        return self._delete_some(records.name, records.expires <= self.dialect.clock) > 0

    def _without_prefix(self, found: dict[str, bytes]) -> dict[str, bytes]:
        return {key.removeprefix(self._prefix): value for key, value in found.items()}

    def _examine(self, connection: sa.Connection) -> BindState:
        if not _can_write(connection):
            return BindState.READ_ONLY
        records = self.tables_at_home(connection).records
        if not sa.inspect(connection).has_table(records.name, records.schema):
            return BindState.LACKS_TABLE
        if self.dialect.locks_rows:  # This raises if the table is closed to the app's user.
            connection.execute(records.delete().where(records.c.name == ""))
        return BindState.READY

    def _around_ddl(
        self, connection: sa.Connection, statement: Any, many: Any, values: Any, options: Any
    ) -> tuple[Any, Any, Any]:
        """`db.create_all()` must not fail on our table where the bind is one that is only read."""
        if options.get(_MAY_FAIL) or not isinstance(
            statement, CreateTable | CreateIndex | DropTable
        ):
            return statement, many, values
        table = getattr(statement.element, "table", statement.element)
        if table.name != self.tables.records.name:
            return statement, many, values
        self._is_ready, self._looked_at = False, None
        # On PostgreSQL an error would spoil the whole transaction.
        needs_savepoint = connection.dialect.name == "postgresql"
        try:
            with connection.begin_nested() if needs_savepoint else nullcontext():
                connection.execute(statement, execution_options={_MAY_FAIL: True})
        except sa.exc.DBAPIError as error:
            log.info("Left %s alone in the bind %r: %s", table.name, self.name, first_line(error))
        return sa.DDL("SELECT 1"), many, values  # type: ignore[no-untyped-call]


def _can_write(connection: sa.Connection) -> bool:
    """This takes no lock and changes nothing."""
    run = connection.exec_driver_sql
    if connection.dialect.name == "postgresql":
        return bool(run(_POSTGRESQL_CAN_WRITE).scalar())
    if connection.dialect.name == "sqlite":
        file, query = run("PRAGMA database_list").all()[0].file, connection.engine.url.query
        is_opened_to_read = query.get("mode") == "ro" or "immutable" in query
        if is_opened_to_read or run("PRAGMA query_only").scalar():
            return False
        return not file or os.access(file, os.W_OK)
    names = "('read_only', 'tx_read_only', 'transaction_read_only')"
    switches = run(f"SHOW VARIABLES WHERE variable_name IN {names}").all()
    grants = run("SHOW GRANTS").scalars().all()
    return all(value == "OFF" for _, value in switches) and any(map(_WRITE_GRANT.match, grants))
