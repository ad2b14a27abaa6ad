"""Writing dispatches into the app's transaction, so that they commit with its data."""

import sqlalchemy as sa

from ..app.tables import AppTables
from ..app.transaction import Followed
from ..rules.enqueueing import enqueue, takes_shared_keys
from .outbox import Outbox
from .pending import DispatchGroup


def stage_group(group: DispatchGroup, transaction: Followed, *, needs_the_commit: bool) -> None:
    """If no database of the transaction has our tables, the group is stored after the commit."""
    if (app_tables := group.connection.outbox_tables) is None:
        return
    written = transaction.connections_with_writes()
    if not written and needs_the_commit:
        # It may have written in a way that we cannot see, such as through the driver's own cursor.
        written = _on_the_default_bind(transaction, app_tables)
    places = [(tables, each) for each in written if (tables := app_tables.reached_by(each))]
    if not places:
        return
    tables, within = places[0]
    is_beside_its_store = len(written) == 1 and tables is group.connection.driver
    # Other transactions may want the row of a unique key too. Taking it here could deadlock the
    # app's transaction, or fail it at a strict isolation level. SQLite has only the one writer.
    if is_beside_its_store and not (tables.dialect.locks_rows and takes_shared_keys(group.plans)):
        group.duplicates = enqueue(tables, group.plans, within=within)
        return
    group.outbox_key = Outbox(group.connection).put(group.plans, places, databases=len(written))
    group.outbox_tables = [tables for tables, _ in places]
    group.may_commit_in_part = len(written) > 1


def _on_the_default_bind(transaction: Followed, app_tables: AppTables) -> list[sa.Connection]:
    default = app_tables.default.link.app_engine
    return [each for each in transaction.writes.connections if each.engine is default][:1]
