"""Hints, PgBouncer, and both of PostgreSQL's client libraries."""

from dataclasses import replace

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_queueing import Chain
from flask_queueing.drivers.sql import hints, schema
from flask_queueing.format.presence import CONTROL
from tests.drivers.helpers import execute, listening, some_job
from tests.support import PgBouncer, wait_for
from tests.support.site import Say, Ship, Solo, add_order, at_once, db, notes, ran
from tests.worker import jobs
from tests.worker.lab import Lab

pytestmark = pytest.mark.stores("postgresql")


@pytest.fixture(params=["psycopg", "psycopg2"])
def url(request, store):
    return store.database_url.replace("psycopg", request.param)


@pytest.fixture
def no_quiet_time(monkeypatch):
    monkeypatch.setattr(hints, "QUIET_TIME", 0)


def run_jobs_of_each_kind(site):
    schema.migrate(site.driver)
    db.create_all()
    for number in range(7):  # psycopg prepares a statement at its sixth run.
        Ship(add_order()).dispatch()
        Solo(number).dispatch()
        db.session.commit()
        Chain(Say("first"), Say("second")).dispatch()
    site.queue.dispatch_many(Say("x\0é" * size) for size in (1, 2, 3))
    Say("x" * 100_000).dispatch()
    assert set(map(site.finish, site.claim(5))) == set(site.work()) == {"done"}
    assert (len(ran), notes(), site.counts()) == (32, ["shipped"] * 7, {})


def test_jobs_run_with_either_library(open_site, url):
    run_jobs_of_each_kind(open_site(url))


def test_jobs_run_when_psycopg_prepares_every_statement(open_site):
    run_jobs_of_each_kind(open_site(connect_args={"prepare_threshold": 0}))


def test_jobs_run_behind_pgbouncer_and_leave_no_setting_there(open_site, url, pgbouncer):
    url = pgbouncer.in_front_of(url)
    options = {} if "psycopg2" in url else {"prepare_threshold": None}
    site = open_site(url, connect_args=options)
    run_jobs_of_each_kind(site)

    assert site.driver.risks() == []
    assert execute(url, "SELECT name FROM pg_settings WHERE source = 'session'") == []


@pytest.mark.parametrize("options", [{}, {"prepare_threshold": 0}])
def test_our_own_connections_prepare_nothing_behind_pgbouncer(open_site, store, pgbouncer, options):
    url = pgbouncer.in_front_of(store.database_url)
    sites = [open_site(url, connect_args=options) for _ in range(3)]

    def use(number):
        driver = sites[number].driver
        schema.migrate(driver)
        for _ in range(8):
            driver.push([some_job()])
            driver.poll()
            driver.transact(lambda tx: tx.put("count", (tx.get("count", int) or 0) + 1))

    at_once(3, use)
    assert sites[0].driver.get("count", int) == len(sites[0].claim(100)) == 24
    assert execute(url, "SELECT name FROM pg_prepared_statements") == []
    (risk,) = sites[0].driver.risks()
    assert '"prepare_threshold": None' in risk.fix


def test_a_worker_does_not_listen_on_a_connection_that_it_shares(open_site, url, pgbouncer):
    class Stopped:
        """Stands in for the event that a listener waits on while it has nothing to do."""

        def wait(self):
            ran.append("waits")

    url = pgbouncer.in_front_of(url)
    open_site(url).driver.listen(ran.append, Stopped())

    assert ran == ["waits"]
    assert execute(url, "SELECT pg_listening_channels()") == []


def test_pgbouncer_in_session_mode_is_no_risk_and_passes_hints_on(open_site, store):
    with PgBouncer(store.server, mode="session") as pooler:
        site = open_site(pooler.in_front_of(store.database_url))
        db.create_all()
        assert site.driver.risks() == []
        with listening(site.driver) as next_hint:
            Say().dispatch(queue="mail")
            assert next_hint() == "mail"


@pytest.mark.usefixtures("no_quiet_time")
def test_each_way_of_storing_a_job_wakes_a_worker_after_the_commit(open_site, url):
    def wait_for_hint(queue):
        wait_for(lambda: next_hint() == queue)
        assert queue in site.driver.poll().waits

    site = open_site(url)
    db.create_all()
    with listening(site.driver) as next_hint, site.engine.connect() as connection:
        Say().dispatch(queue="at-once")
        wait_for_hint("at-once")

        add_order()
        Say().dispatch(queue="with-the-commit")
        db.session.commit()
        wait_for_hint("with-the-commit")

        with Session(connection) as bound:
            site.driver.push([some_job("bound")], within=site.driver.connection_of(bound))
            bound.commit()
            wait_for_hint("bound")


def test_a_real_worker_on_psycopg2_is_woken_at_once(store, tmp_path):
    store = replace(store, database_url=store.database_url.replace("psycopg", "psycopg2"))
    with Lab(store, tmp_path) as lab:
        lab.cli.work("--sleep", "600").wait_for_output("is listening")
        for _ in range(3):
            job = lab.dispatch(jobs.Writer())
            job.wait_until("done")
            assert job.attempts == [1]


def test_a_burst_sends_one_hint_and_the_worker_looks_again_after_it(open_site, url, monkeypatch):
    monkeypatch.setattr(hints, "QUIET_TIME", 600)
    site = open_site(url)
    db.create_all()
    with listening(site.driver) as next_hint:
        for queue in ("first", "second", "third"):
            Say().dispatch(queue=queue)
        assert [next_hint(), next_hint()] == ["first", ""]

        site.driver.transact(lambda tx: tx.put(CONTROL, {}))  # A pause must not wait.
        assert next_hint() == ""


@pytest.mark.usefixtures("no_quiet_time")
def test_a_connection_that_dies_after_the_commit_does_not_fail_the_dispatch(open_site, url):
    site = open_site(url)
    db.create_all()
    pid = db.session.scalar(sa.text("SELECT pg_backend_pid()"))
    kill = f"SELECT pg_terminate_backend({pid}, 5000)"
    sa.event.listen(db.session(), "after_commit", lambda _: execute(url, kill), once=True)
    add_order()
    Say().dispatch()
    db.session.commit()

    assert (notes(), site.work()) == ([""], ["done"])


@pytest.mark.private_server
def test_a_dispatch_can_be_part_of_a_two_phase_commit(open_site, store):
    """PostgreSQL refuses to prepare a transaction that would take the lock for a NOTIFY."""
    store.server.options = ["--max_prepared_transactions=2"]
    store.server.restart()
    site = open_site()
    db.create_all()
    db.session().twophase = True
    for together in ([Say()], [Say(), Say()], [Solo()]):
        add_order()
        for job in together:
            job.dispatch()
        db.session.commit()

    assert site.counts() == {"queued": 4}
