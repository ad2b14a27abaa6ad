"""The queue's own connections, and what it asks of the app's."""

import sqlite3
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from flask_queueing.drivers.sql import SqlDriver, pool, schema
from flask_queueing.drivers.sql.tables import define_tables
from tests.drivers.helpers import execute
from tests.support import free_port, wait_for
from tests.support.site import Order, Say, add_order, at_once, db, notes

on_servers = pytest.mark.stores("postgresql", "mariadb")
on_sqlite = pytest.mark.stores("sqlite")


@on_servers
@pytest.mark.parametrize("connects_itself", [False, True])
def test_a_do_connect_listener_that_is_added_late_applies(open_site, store, connects_itself):
    url, timeouts = sa.make_url(store.database_url), []
    site = open_site(url.set(port=free_port()))

    @sa.event.listens_for(site.engine, "do_connect")
    def provide_token(dialect, record, args, params):
        params["port"] = url.port
        timeouts.append(params.get("connect_timeout"))
        return dialect.connect(*args, **params) if connects_itself else None

    schema.migrate(site.driver)
    assert Say().dispatch().state == "queued"
    assert set(timeouts) == {3}
    db.create_all()
    assert timeouts[-1] is None  # The app's own connections keep their settings.


@on_servers
def test_spare_connections_are_closed_after_a_burst(open_site, monkeypatch):
    monkeypatch.setattr(pool, "_CLOSE_SPARES_AFTER", 0.05)
    link = open_site().driver.link
    with ExitStack() as stack:
        own_pool, *_ = [stack.enter_context(link.connect()).engine.pool for _ in range(5)]

    wait_for(lambda: own_pool.checkedin() <= 2)
    assert link.run(lambda connection: connection.scalar(sa.select(1))) == 1


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_adding_a_record_is_one_statement_that_never_fails_a_serializable_commit(open_site):
    site = open_site(isolation_level="SERIALIZABLE")
    db.create_all()
    driver, statements = site.driver, []
    assert driver.add_record("kept", 1, ttl=600) and not driver.add_record("kept", 2)

    def add(thread):
        for number in range(15):
            with site.engine.begin() as connection:
                assert driver.add_record(f"log:{number}:{thread}", number, within=connection)

    sa.event.listen(site.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    at_once(4, add)
    assert len(statements) == len(driver.scan("log:")) == 60
    assert driver.get("kept", int) == 1


def journal_mode(url):
    return execute(url, "PRAGMA journal_mode")[0]


@on_sqlite
@pytest.mark.parametrize("needs_wal", [SqlDriver.purge, lambda driver: driver.push([])])
def test_a_file_that_expects_no_jobs_keeps_its_mode_until_a_job_or_a_worker_comes(store, needs_wal):
    engine = sa.create_engine(store.database_url, poolclass=sa.NullPool)
    driver = SqlDriver(engine, define_tables(sa.MetaData()), expects_jobs=False)
    schema.migrate(driver)
    with engine.begin() as connection:
        assert driver.insert_once("key", connection)
    driver.transact(lambda tx: tx.put("outbox:1", 1))
    assert driver.counts() == {}
    assert journal_mode(store.database_url) == "delete"

    needs_wal(driver)
    assert journal_mode(store.database_url) == "wal"


@on_sqlite
def test_the_first_dispatch_is_not_blocked_by_a_read_that_is_still_open(open_site, store):
    with closing(sqlite3.connect(sa.make_url(store.database_url).database)) as connection:
        connection.execute("CREATE TABLE earlier (id)")
    site = open_site()
    db.create_all()
    db.session.add_all(Order() for _ in range(5))
    db.session.commit()
    for order in db.session.scalars(sa.select(Order).execution_options(yield_per=1)):
        Say(order.id).dispatch(after_commit=False)

    assert site.counts() == {"queued": 5}


@on_sqlite
@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_read_only_url_can_be_read(open_site, store, mode):
    writer = open_site()
    db.create_all()
    add_order(note="there")
    Say().dispatch()
    db.session.commit()
    writer.close()
    execute(store.database_url, f"PRAGMA journal_mode={mode}")
    site = open_site(store.database_url.replace("///", "///file:") + "?mode=ro&uri=true")

    with db.session.begin_nested():
        assert db.session.scalar(sa.select(Order.note)) == "there"
    assert (notes(), site.counts()) == (["there"], {"queued": 1})
    assert journal_mode(store.database_url) == mode
