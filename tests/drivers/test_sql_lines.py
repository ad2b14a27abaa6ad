"""Priorities and fair keys in SQL, beside the app's own transactions and migrations."""

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from flask_queueing.drivers.sql import schema
from flask_queueing.errors import SchemaError
from tests.drivers.helpers import execute
from tests.drivers.ranks import claim, drain, ids, keys, push, ranked_job
from tests.support.site import db, on, on_each_database

pytest_plugins = ["tests.support.site_fixtures"]


@on("postgresql", "mariadb")
def test_open_dispatches_for_one_key_block_neither_each_other_nor_a_claim(site):
    push(site.driver, "aa")
    engine = db.engine.execution_options(isolation_level="SERIALIZABLE")
    with engine.begin() as one, engine.begin() as other:
        for connection, key in [(one, "a"), (other, "b"), (one, "b"), (other, "a")]:
            site.driver.push([ranked_job(key)], within=connection)
        assert keys(drain(site.driver)) == ["a", "a"]
    assert sorted(keys(drain(site.driver))) == list("aabb")


@on("postgresql", "mariadb")
def test_a_job_that_the_app_has_locked_holds_up_no_other(site):
    locked = push(site.driver, "a", 1) + push(site.driver, "b")
    others = push(site.driver, "bb")
    with db.engine.begin() as connection:
        site.driver.transact(lambda tx: tx.jobs(locked), within=connection)
        assert ids(drain(site.driver)) == others
    assert ids(drain(site.driver)) == locked


@on_each_database
def test_a_claim_needs_few_statements_for_many_keys_and_one_for_plain_jobs(site):
    def statements_to_claim(limit):
        seen = []

        def note(connection, cursor, statement, *_):
            seen.extend([statement] * ("queue_jobs" in statement))

        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        try:
            assert len(site.driver.claim("default", limit, "one.0.1")) == limit
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", note)
        return len(seen)

    push(site.driver, "-")
    for priority in range(1, 30):
        push(site.driver, "a", priority, delay=600)
    assert statements_to_claim(1) == (3 if site.store == "mariadb" else 1)
    push(site.driver, [f"tenant {number}" for number in range(600)])
    assert statements_to_claim(500) < 15


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_tables_of_the_last_release_say_to_migrate_and_alembic_may_follow(store, open_site):
    site = open_site()
    db.create_all()
    on_table = " ON queue_jobs" * (store.name == "mariadb")
    drops = [f"ALTER TABLE queue_jobs DROP COLUMN {name}" for name in ("line", "next_line")]
    execute(store.database_url, f"DROP INDEX ix_queue_jobs_line{on_table}", *drops)
    db.create_all()

    plain = push(site.driver, "-")
    for needs_the_columns in (lambda: push(site.driver, "a", 1), lambda: schema.check(site.driver)):
        with pytest.raises(SchemaError, match="Run `flask queue migrate`"):
            needs_the_columns()

    schema.migrate(site.driver)
    with db.engine.begin() as connection:
        revision = Operations(MigrationContext.configure(connection))
        with revision.batch_alter_table("queue_jobs") as table:  # as Flask-Migrate writes it
            table.add_column(sa.Column("line", sa.String(191)))
            table.create_index("ix_queue_jobs_line", ["line", "due", "id"])
    urgent = push(site.driver, "a", 1)
    assert ids(claim(site.driver, 2)) == urgent + plain
