"""An outage is worth waiting for. A statement that the database will always refuse is not."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from flask_queueing import Job
from flask_queueing.drivers.sql.dialects import mysql, postgres
from flask_queueing.drivers.sql.link import is_outage
from flask_queueing.errors import QueueError, StoreUnavailable
from flask_queueing.rules.settling import settle
from tests.drivers.helpers import execute, outsider
from tests.support import wait_for
from tests.support.site import Say, add_order, db
from tests.support.waiting import PATIENCE

on_servers = pytest.mark.stores("postgresql", "mariadb")
on_sqlite = pytest.mark.stores("sqlite")


class Report(Job):
    size: int

    keep_for = 600

    def handle(self):
        return "x" * self.size


@pytest.fixture
def site(open_site):
    site = open_site()
    db.create_all()
    return site


@pytest.fixture
def short_limits(monkeypatch):
    for dialect in (mysql, postgres):
        monkeypatch.setattr(dialect, "LONGEST_LOCK_WAIT", 1)
        monkeypatch.setattr(dialect, "LONGEST_PAUSE", 2)


def put(driver, value=1):
    driver.transact(lambda tx: tx.put("key", value))


def check_that_only_the_large_result_fails(site):
    handles = [Report(size).dispatch() for size in (1, 100_000, 2)]
    settle(site.driver, [(job, site.attempt(job)) for job in site.claim(3)])
    assert [handle.state for handle in handles] == ["done", "failed", "done"]


def refusal_of(call):
    with pytest.raises(QueueError) as caught:
        call()
    assert not isinstance(caught.value, StoreUnavailable)
    return str(caught.value)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_an_outcome_that_a_trigger_refuses_fails_its_own_job(site, store):
    trigger = "CREATE TRIGGER small BEFORE UPDATE ON queue_jobs FOR EACH ROW"
    large = "length(NEW.notes) > 50000"
    statements = {
        "sqlite": [f"{trigger} WHEN {large} BEGIN SELECT json('malformed'); END"],
        "mariadb": [f"{trigger} IF {large} THEN SIGNAL SQLSTATE '45000'; END IF"],
        "postgresql": [
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN RAISE ''no''; END'",
            f"{trigger} WHEN ({large}) EXECUTE PROCEDURE refuse()",
        ],
    }
    execute(store.database_url, *statements[store.name])
    check_that_only_the_large_result_fails(site)


@on_sqlite
def test_an_outcome_that_is_too_large_for_sqlite_fails_its_own_job(site):
    def lower_the_limit(raw, _):
        raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 50_000)

    sa.event.listen(site.engine, "connect", lower_the_limit)
    check_that_only_the_large_result_fails(site)


@pytest.mark.stores("mariadb")
def test_a_statement_over_max_allowed_packet_is_no_outage(open_site, store):
    url = store.database_url
    (usual,) = execute(url, "SELECT @@max_allowed_packet")
    execute(url, "SET GLOBAL max_allowed_packet = 65536")
    try:
        site = open_site()
        db.create_all()
        check_that_only_the_large_result_fails(site)
        # The server hangs up while the client is still sending this one.
        assert "max_allowed_packet" in refusal_of(lambda: put(site.driver, "x" * 20_000_000))
        assert "max_allowed_packet" in refusal_of(Say("x" * 100_000).dispatch)
        add_order()
        Say("x" * 100_000).dispatch()
        assert "max_allowed_packet" in refusal_of(db.session.commit)
    finally:
        execute(url, f"SET GLOBAL max_allowed_packet = {usual}")


@pytest.fixture
def guest(site, store):
    """A user who may read the queue's tables, and the URL that logs in as that user."""
    url = sa.make_url(store.database_url)
    name = f"guest_{url.database}"
    tables = "ALL TABLES IN SCHEMA public" if store.name == "postgresql" else f"{url.database}.*"
    execute(url, f"CREATE USER {name}", f"GRANT SELECT ON {tables} TO {name}")
    return name, url.set(username=name)


@on_servers
def test_a_missing_permission_is_no_outage(open_site, guest):
    driver = open_site(guest[1]).driver
    assert "denied" in refusal_of(lambda: put(driver))


@on_servers
def test_too_many_connections_are_an_outage(open_site, store, guest):
    name, url = guest
    limit = "CONNECTION LIMIT 1" if store.name == "postgresql" else "WITH MAX_USER_CONNECTIONS 1"
    execute(store.database_url, f"ALTER USER {name} {limit}")
    with outsider(url), pytest.raises(StoreUnavailable):
        open_site(url).driver.poll()


@on_sqlite
def test_a_read_only_file_is_no_outage(site, open_site, store):
    driver = open_site(store.database_url.replace("///", "///file:") + "?mode=ro&uri=true").driver
    assert "readonly" in refusal_of(lambda: put(driver))


@on_sqlite
def test_a_full_disk_is_an_outage(site):
    sa.event.listen(site.engine, "connect", lambda raw, _: raw.execute("PRAGMA max_page_count=1"))
    with pytest.raises(StoreUnavailable, match="full"):
        put(site.driver, "x" * 100_000)


@on_servers
def test_a_server_that_turns_read_only_is_an_outage_which_a_new_connection_ends(site, store):
    scope = "SESSION CHARACTERISTICS AS" if store.name == "postgresql" else "SESSION"
    put(site.driver)
    site.driver.link.run(lambda own: own.exec_driver_sql(f"SET {scope} TRANSACTION READ ONLY"))

    with pytest.raises(StoreUnavailable):
        put(site.driver)
    put(site.driver, 2)
    assert site.driver.get("key", int) == 2


@pytest.mark.stores("postgresql")
def test_a_constraint_that_fails_at_the_commit_is_no_outage(site):
    with pytest.raises(sa.exc.IntegrityError) as caught, site.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        connection.exec_driver_sql("INSERT INTO late VALUES (1), (1)")
    assert not is_outage(caught.value)


@on_servers
@pytest.mark.usefixtures("short_limits")
def test_no_wait_for_a_lock_is_endless(site, open_site, store, request):
    drivers = [site.driver]
    if store.name == "postgresql":
        pooler = request.getfixturevalue("pgbouncer")
        drivers.append(open_site(pooler.in_front_of(store.database_url)).driver)
    is_postgresql = store.name == "postgresql"
    with outsider(store.database_url) as rows, outsider(store.database_url) as table:
        rows.exec_driver_sql("BEGIN")
        rows.exec_driver_sql("INSERT INTO queue_records VALUES ('key', NULL, '1')")
        table.exec_driver_sql(
            "BEGIN; LOCK TABLE queue_jobs" if is_postgresql else "LOCK TABLES queue_jobs WRITE"
        )
        calls = [put, lambda driver: driver.add_record("key", 1), lambda driver: driver.jobs(["a"])]
        with ThreadPoolExecutor(6) as pool:
            waits = [pool.submit(call, driver) for call in calls for driver in drivers]
            errors = [wait.exception(PATIENCE) for wait in waits]
    for error in errors:
        assert isinstance(error, StoreUnavailable)
        assert "lock" in str(error.__cause__.orig).lower()


@on_servers
@pytest.mark.usefixtures("short_limits")
def test_a_worker_that_freezes_inside_a_transaction_soon_loses_its_locks(site):
    driver, frozen, thawed = site.driver, threading.Event(), threading.Event()

    def count(tx):
        tx.put("key", (tx.get("key", int) or 0) + 1)

    def freeze(tx):
        count(tx)
        frozen.set()
        thawed.wait(PATIENCE)

    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(driver.transact, freeze)
        frozen.wait(PATIENCE)
        wait_for(lambda: pool.submit(driver.transact, count).exception() is None, PATIENCE / 2)
        thawed.set()
        slow.result()
    assert driver.get("key", int) == 2


@pytest.mark.stores("mariadb")
def test_a_server_that_goes_away_right_after_an_error_raises_one_of_ours(site, store):
    def fail_and_hang_up(connection):
        number = connection.exec_driver_sql("SELECT CONNECTION_ID()").scalar()
        try:
            connection.exec_driver_sql("SELECT no_such_function()")
        finally:
            execute(store.database_url, f"KILL {number}")

    with pytest.raises(QueueError):
        site.driver.link.run(fail_and_hang_up)
