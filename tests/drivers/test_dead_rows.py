"""PostgreSQL after a flood of jobs, while no vacuum has removed what they left in the indexes."""

import pytest
import sqlalchemy as sa

from flask_queueing.drivers.sql import bookmarks
from flask_queueing.format.outcomes import RETURNED
from flask_queueing.rules.settling import settle
from tests.drivers.helpers import execute, outsider, some_job
from tests.support import wait_for
from tests.support.site import db

pytestmark = pytest.mark.stores("postgresql")

# As after one `dispatch_many`, all are due at the same moment.
FLOOD = """
    INSERT INTO queue_jobs (id, queue, state, due, token, title, payload)
    SELECT lpad(n::text, 26, '0'), 'default', 'waiting', 1000, '', 'Job', '{}'
    FROM generate_series(1, 25020) AS n
"""
DRAIN = "DELETE FROM queue_jobs WHERE id <= lpad('25000', 26, '0')"
DEAD_ROWS = "SELECT pg_stat_get_dead_tuples('queue_jobs'::regclass)"
PAGES_READ = "SELECT pg_stat_get_xact_blocks_fetched('ix_queue_jobs_next'::regclass)"


@pytest.fixture
def flooded(open_site, store, monkeypatch):
    """`flooded()` gives a driver whose queue has 20 jobs left of 25,020."""
    monkeypatch.setattr(bookmarks, "_SHORTEST_LIFE", 600)

    def make(url=store.database_url, **options):
        site = open_site(url, **options)
        db.create_all()
        no_vacuum = "ALTER TABLE queue_jobs SET (autovacuum_enabled = off)"
        execute(store.database_url, no_vacuum, FLOOD, DRAIN)
        wait_for(lambda: execute(store.database_url, DEAD_ROWS)[0])
        return site.driver

    return make


def numbers(jobs):
    return [int(job.id) - 25000 for job in jobs]


def pages_read(driver, call):
    """How many pages of the queue's index a call reads."""
    run, pages = driver.link.run, []

    def measuring(work, **_):
        def measured(connection):
            before = connection.scalar(sa.text(PAGES_READ))
            result = work(connection)
            pages.append(connection.scalar(sa.text(PAGES_READ)) - before)
            return result

        return run(measured, atomic=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver.link, "run", measuring)
        assert call()
    return sum(pages)


def test_claims_and_polls_skip_dead_entries_that_an_open_transaction_keeps(flooded, store):
    with outsider(store.database_url) as report:
        report.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        driver = flooded()
        assert pages_read(driver, lambda: driver.claim("default", 1, "mine")) > 200
        for _ in range(7):  # The server changes to a general plan after some runs.
            assert pages_read(driver, lambda: driver.claim("default", 2, "mine")) < 40
            assert pages_read(driver, lambda: driver.poll().waits["default"] < 0) < 40
        assert pages_read(driver, lambda: driver.claim("default", 1, "mine")) < 40
        assert numbers(driver.claim("default", 9, "mine")) == [17, 18, 19, 20]


@pytest.mark.parametrize("library", ["psycopg", "psycopg2"])
def test_a_job_that_turns_up_before_the_bookmark_is_not_hidden(flooded, store, pgbouncer, library):
    url = pgbouncer.in_front_of(store.database_url).replace("psycopg", library)
    driver = flooded(url, connect_args={"prepare_threshold": None} if library == "psycopg" else {})
    (first,) = driver.claim("default", 1, "mine")
    assert len(driver.claim("default", 99, "mine")) == 19
    settle(driver, [(first, RETURNED)])
    driver.push([some_job("other")])

    assert {queue for queue, wait in driver.poll().waits.items() if wait <= 0} == {
        "default",
        "other",
    }
    assert numbers(driver.claim("default", 99, "mine")) == [1]


def test_a_backlog_does_not_hold_such_a_job_back_once_the_bookmark_expires(flooded, monkeypatch):
    driver = flooded()
    (first,) = driver.claim("default", 1, "mine")
    driver.claim("default", 1, "mine")
    settle(driver, [(first, RETURNED)])
    later = bookmarks.time.monotonic() + 601
    monkeypatch.setattr(bookmarks, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert numbers(driver.claim("default", 2, "mine")) == [1, 3]


def test_a_job_whose_commit_is_overtaken_keeps_its_place(flooded, monkeypatch):
    monkeypatch.setattr(bookmarks, "_COMMIT_TIME", 600)
    driver, (slow, quick, last) = flooded(), [some_job("mail") for _ in range(3)]
    driver.push([slow], within=driver.connection_of(db.session()))
    driver.push([quick])
    assert [job.id for job in driver.claim("mail", 1, "mine")] == [quick.id]
    db.session.commit()
    driver.push([last])
    assert [job.id for job in driver.claim("mail", 9, "mine")] == [slow.id, last.id]
