"""The keys of `once`. They guard a tenant's own data, so each tenant has its own.

A tenant that has a copy of `queue_once` keeps them there, as in version 0.1.0. The keys of any
other tenant go into the queue's table, mixed with the tenant's name.
"""

from functools import lru_cache

import sqlalchemy as sa

from ...support.ids import digest
from .bulk import AS_WRITTEN
from .dialects import Dialect
from .home import Home
from .link import Link
from .statements import Statements, insert_once


def insert_key(
    link: Link, sql: Statements, tenant: str | None, name: str, within: sa.Connection
) -> bool:
    """False if the key is there already."""
    insert = sql.insert_once
    if tenant is not None:
        if sa.inspect(within).has_table(sql.tables.once.name, tenant):
            insert = _insert_for_tenant(link.dialect, sql.tables.once, tenant)
        elif _is_stored_for_all(link, sql.tables.once, name):
            return False
        else:
            name = digest(tenant, name)
    return within.execute(insert, {"name": name}, execution_options=AS_WRITTEN).rowcount == 1


def tenant_of(
    connection: sa.Connection, dialect: Dialect, home: Home, once: sa.Table
) -> str | None:
    """The schema that the app has pointed a connection at. `once` is on the app's metadata."""
    mapped = connection.schema_for_object(once)
    if mapped not in (None, once.schema, home.schema):
        return mapped
    current = dialect.current_schema(connection)
    return None if current in (home.usual_schema, home.schema) else current


@lru_cache(maxsize=256)
def _insert_for_tenant(dialect: Dialect, once: sa.Table, tenant: str) -> sa.Insert:
    return insert_once(once.to_metadata(sa.MetaData(), schema=tenant), dialect)


def _is_stored_for_all(link: Link, once: sa.Table, name: str) -> bool:
    """A key without a tenant's name, as 0.1.0 stored them all, counts for every tenant.

    Read in a SERIALIZABLE transaction of the app's, it could make that transaction fail.
    """
    query = sa.select(once.c.name).where(once.c.name == name)
    return link.run(lambda connection: connection.scalar(query)) is not None
