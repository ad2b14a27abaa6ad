"""A thousand queues make a claim no dearer, and a poll costs a few index reads for each."""

import pytest
import sqlalchemy as sa

from tests.drivers.helpers import execute, some_job
from tests.support.site import db

pytestmark = pytest.mark.stores("sqlite", "postgresql", "mariadb")

QUEUES = 1000


def work_done_by(call, driver, steps):
    """How many rows and index entries the server reads, or SQLite's steps by the fifty."""

    def so_far(connection):
        if connection.dialect.name == "sqlite":
            return len(steps)
        if connection.dialect.name == "mysql":
            counters = connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler_read%%'")
            return sum(int(value) for _, value in counters)
        connection.exec_driver_sql("SELECT pg_stat_force_next_flush()")
        total = "SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class"
        return connection.exec_driver_sql(f"{total} WHERE relname ~ 'queue_jobs'").scalar()

    before = driver.link.run(so_far)
    call()
    return driver.link.run(so_far) - before


def test_a_claim_reads_one_queue_and_a_poll_only_the_head_of_each(open_site, store):
    site, steps = open_site(), []
    if store.name == "sqlite":

        @sa.event.listens_for(site.engine, "connect")
        def count_steps(raw, _):
            raw.set_progress_handler(lambda: steps.append(1), 50)

    db.create_all()
    driver = site.driver
    driver.push([some_job(f"queue-{number}") for number in range(QUEUES) for _ in range(10)])
    if store.name == "mariadb":
        execute(store.database_url, "ANALYZE TABLE queue_jobs")  # InnoDB would, within ten seconds.

    assert len(driver.poll().waits) == QUEUES
    assert QUEUES / 2 < work_done_by(driver.poll, driver, steps) < 6 * QUEUES
    assert work_done_by(lambda: driver.claim("queue-7", 1, "a.0.1"), driver, steps) < 100
    assert work_done_by(lambda: driver.claim("queue-8", 5, "a.0.2"), driver, steps) < 100
    assert len(driver.claimed()) == 6
