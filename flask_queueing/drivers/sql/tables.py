"""The queue's tables. They sit on the app's metadata, so its own tools create and keep them."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import CreateIndex, CreateTable

NAMES = ("queue_jobs", "queue_records", "queue_once")

# A queued or delayed job is stored in one of these states, and `due` tells which of the two it is.
# Release 0.1.0 looks only at the first, so it never meets the jobs that it could not run.
WAITING = "waiting"  # It has neither a priority nor a fair key.
RANKED = "ranked"  # It has one, and stands in its `line`.
POSTPONED = "postponed"  # It has one, and joins its `next_line` once it is due.
UNCLAIMED = (WAITING, RANKED, POSTPONED)


def stored_states(state: str) -> tuple[str, ...]:
    return UNCLAIMED if state in ("queued", "delayed") else (state,)


class Tables(NamedTuple):
    """The queue's three tables, on one metadata."""

    jobs: sa.Table
    records: sa.Table
    once: sa.Table

    def in_schema(self, schema: Any) -> "Tables":
        """Copies that name their schema, and that the app's metadata knows nothing of."""
        metadata = sa.MetaData(naming_convention=self.jobs.metadata.naming_convention)
        return Tables(*(table.to_metadata(metadata, schema=schema) for table in self))


def _name(length: int) -> sa.String:
    """Text that compares byte by byte, whatever the database's own collation."""
    return (
        sa.String(length)
        .with_variant(sa.String(length, collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, collation="utf8mb4_bin"), "mysql", "mariadb")
    )


def _blob() -> sa.LargeBinary:
    return sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def define_tables(metadata: sa.MetaData) -> Tables:
    """Times are seconds since the epoch, by the database's clock."""
    prefix = f"{metadata.schema}." if metadata.schema else ""
    if prefix + NAMES[0] in metadata.tables:
        return Tables(*(metadata.tables[prefix + name] for name in NAMES))
    labelled, expiring = sa.text("label IS NOT NULL"), sa.text("expires IS NOT NULL")
    in_line = sa.text("line IS NOT NULL")
    return Tables(
        sa.Table(
            "queue_jobs",
            metadata,
            sa.Column("id", _name(32), primary_key=True),
            sa.Column("queue", _name(64), nullable=False),
            sa.Column("state", _name(10), nullable=False),
            sa.Column("due", sa.Double, nullable=False),
            sa.Column("token", _name(64), nullable=False),
            sa.Column("label", _name(191)),
            sa.Column("title", _name(255), nullable=False),
            sa.Column("notes", _blob()),
            sa.Column("payload", _blob(), nullable=False),
            sa.Column("line", _name(191)),
            sa.Column("next_line", _name(191)),
            sa.Index("ix_queue_jobs_next", "state", "queue", "due", "id"),
            sa.Index(
                "ix_queue_jobs_line",
                "line",
                "due",
                "id",
                sqlite_where=in_line,
                postgresql_where=in_line,
            ),
            sa.Index(
                "ix_queue_jobs_label",
                "label",
                "id",
                sqlite_where=labelled,
                postgresql_where=labelled,
            ),
        ),
        sa.Table(
            "queue_records",
            metadata,
            sa.Column("name", _name(191), primary_key=True),
            sa.Column("expires", sa.Double),
            sa.Column("value", _blob(), nullable=False),
            sa.Index(
                "ix_queue_records_expires",
                "expires",
                sqlite_where=expiring,
                postgresql_where=expiring,
            ),
        ),
        sa.Table(
            "queue_once",
            metadata,
            sa.Column("name", _name(32), primary_key=True),
            sa.Column("created", sa.Double, nullable=False),
            sa.Index("ix_queue_once_created", "created"),
        ),
    )


def tolerate_existing(
    connection: sa.Connection, statement: Any, multiparams: Any, params: Any, _: Any
) -> tuple[Any, Any, Any]:
    """Let an Alembic revision that creates or extends our tables run after `flask queue migrate`.

    This is a `before_execute` listener.
    """
    if isinstance(statement, CreateTable):
        statement.if_not_exists |= statement.element.name in NAMES
    elif isinstance(statement, CreateIndex):
        index, table = statement.element, statement.element.table
        if table is None or table.name not in NAMES:
            return statement, multiparams, params
        if getattr(connection.dialect, "is_mariadb", True):
            statement.if_not_exists = True
        # MySQL itself has no CREATE INDEX IF NOT EXISTS.
        elif sa.inspect(connection).has_index(
            table.name, str(index.name), connection.schema_for_object(table)
        ):
            statement = _nothing()
    # This is Alembic's class, which an app need not have installed.
    elif type(statement).__name__ == "AddColumn" and statement.table_name in NAMES:
        columns = sa.inspect(connection).get_columns(statement.table_name, statement.schema)
        if statement.column.name in {column["name"] for column in columns}:
            statement = _nothing()
    return statement, multiparams, params


def _nothing() -> sa.DDL:
    return sa.DDL("SELECT 1")  # type: ignore[no-untyped-call]
