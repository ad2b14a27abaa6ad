"""On a SQL server a worker needs few connections, and no frozen worker holds it up."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from flask_queueing.attempts.pooling import prepare_for_jobs
from flask_queueing.drivers.sql.stores import on_kept_connection
from flask_queueing.monitoring.history import History
from flask_queueing.monitoring.series import SPANS, TOTAL
from flask_queueing.worker.heartbeat import UPTIME, Heartbeat
from tests.drivers.conftest import open_site, pgbouncer  # noqa: F401
from tests.drivers.helpers import execute, listening, outsider, some_job
from tests.support import wait_for
from tests.support.site import Say, db
from tests.worker import jobs, presence_jobs
from tests.worker.parts import Row
from tests.worker.parts import db as lab_db
from tests.worker.test_sqlite_locks import wait_for_beats

on_postgresql = pytest.mark.stores("postgresql")
_COUNT = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s"


@pytest.fixture
def user(store):
    """A user of the test's own, so that its connections can be counted and limited."""
    name = f"worker_{sa.make_url(store.database_url).database}"
    execute(store.database_url, f"CREATE USER {name}")
    return name


def url_of(store, user, driver="psycopg"):
    execute(store.database_url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    execute(store.database_url, f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {user}")
    return sa.make_url(store.database_url).set(username=user, drivername=f"postgresql+{driver}")


@on_postgresql
@pytest.mark.parametrize(("driver", "processes"), [("psycopg", 1), ("psycopg2", 2)])
def test_a_worker_has_two_connections_and_one_for_each_child(lab, user, driver, processes):
    lab.cli.env["FLASK_APP"] = presence_jobs.__name__
    url = url_of(lab.store, user, driver)
    with lab.app.app_context():
        lab_db.session.add_all(rows := [Row() for _ in range(40)])
        lab_db.session.commit()
        thorough = [presence_jobs.Thorough(row) for row in rows]
        lab.admin.pause()
        for job in thorough:
            job.dispatch()
    lab.work("--processes", processes, SQLALCHEMY_DATABASE_URI=url, QUERY_AT_START=1)

    with outsider(lab.store.database_url) as observer:

        def count():
            return observer.exec_driver_sql(_COUNT, (user,)).scalar()

        wait_for(lambda: len(lab.diary("load")) > processes and count() == 2)
        lab.admin.resume()
        counts = set()
        wait_for(lambda: counts.add(count()) or len(lab.diary("end")) == 80)
        assert max(counts) <= 2 + processes
        assert len(lab.rows("done")) == 40

        reading = lab.dispatch(presence_jobs.Reading())
        assert reading.wait_for("keepalive").seconds == "30"
        reading.wait_for("dispatched")
        wait_for(lambda: count() <= 2 + processes)  # The one for that dispatch does not stay.

        # Now the server has none to give, and only the heartbeat's own is left.
        observer.exec_driver_sql(f"ALTER USER {user} CONNECTION LIMIT 0")
        others = "SELECT pid FROM pg_stat_activity WHERE usename = %s ORDER BY backend_start"
        for pid in observer.exec_driver_sql(others, (user,)).scalars().all()[1:]:
            observer.exec_driver_sql(f"SELECT pg_terminate_backend({pid})")
        wait_for_beats(lab.admin, 12)


@pytest.mark.stores("postgresql", "mariadb")
def test_a_worker_goes_on_while_another_is_frozen_with_the_shared_rows(lab):
    worker = lab.work()
    lab.driver.transact(lambda tx: (tx.put(TOTAL, {}), tx.put(UPTIME, {"since": 0, "last": 0})))
    with outsider(lab.store.database_url) as frozen:
        frozen.exec_driver_sql("BEGIN")
        for name in (UPTIME, TOTAL):
            frozen.exec_driver_sql(f"SELECT 1 FROM queue_records WHERE name = '{name}' FOR UPDATE")
        lab.dispatch(jobs.Quick()).wait_until("done")
        wait_for_beats(lab.admin, 20)  # By now it has tried to store its metrics.
        lab.dispatch(jobs.Quick()).wait_until("done")
        frozen.exec_driver_sql("ROLLBACK")

    wait_for(lambda: History(lab.driver, SPANS["hour"], lab.driver.now()).total.done == 2)
    assert worker.stderr == ""


@on_postgresql
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_hint_that_arrives_during_a_heartbeat_is_heard(open_site, store, driver):  # noqa: F811
    site = open_site(sa.make_url(store.database_url).set(drivername=f"postgresql+{driver}"))
    db.create_all()

    def push_meanwhile(connection):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(site.driver.push, [some_job("mail")]).result()
        connection.exec_driver_sql("SELECT pg_sleep(0.05)")

    with listening(site.driver) as next_hint, on_kept_connection(site.driver):
        site.driver.link.run(push_meanwhile)
        assert next_hint() == "mail"


@pytest.mark.stores("postgresql", "mariadb")
def test_the_heartbeat_needs_no_place_in_the_pool(open_site):  # noqa: F811
    site = open_site(pool_size=1, max_overflow=0, pool_timeout=0.1)
    db.create_all()
    heartbeat = Heartbeat(site.driver, 10, [], lambda info: None)
    with on_kept_connection(site.driver):
        heartbeat.beat()
        with site.driver.link.connect():
            assert heartbeat.beat()


@on_postgresql
def test_a_child_leaves_nothing_on_a_poolers_connection(open_site, store, pgbouncer):  # noqa: F811
    url = pgbouncer.in_front_of(store.database_url)
    site = open_site(url)
    db.create_all()
    prepare_for_jobs(site.engine)
    for _ in range(10):  # psycopg would prepare a statement at its fifth run.
        Say().dispatch()

    changed = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'tcp|timeout|scan'"
    assert execute(url, changed) == []
    assert execute(url, "SELECT name FROM pg_prepared_statements WHERE statement ~ 'queue_'") == []
    assert site.counts() == {"queued": 10}


@on_postgresql
def test_a_shared_connection_goes_back_to_the_job_as_the_app_set_it_up(open_site):  # noqa: F811
    options = {"options": "-c tcp_keepalives_idle=77", "prepare_threshold": 0}
    site = open_site(isolation_level="SERIALIZABLE", connect_args=options)
    db.create_all()
    prepare_for_jobs(site.engine)

    def describe(connection):
        settings = "current_setting('transaction_isolation'), current_setting('lock_timeout')"
        query = f"SELECT pg_backend_pid(), {settings}, current_setting('tcp_keepalives_idle')"
        return connection.exec_driver_sql(query).one()

    pid, *queues = site.driver.link.run(describe, atomic=True)
    with site.engine.connect() as connection:
        assert queues == ["read committed", "5s", "77"]
        assert describe(connection) == (pid, "serializable", "0", "77")
        raw = connection.connection.dbapi_connection
        assert (raw.autocommit, raw.prepare_threshold) == (False, 0)
