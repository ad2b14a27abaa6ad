"""An attempt neither suffers from what came before it, nor leaves anything for the next."""

import asyncio
import time

import pytest
import sqlalchemy as sa

from flask_queueing import Job
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.attempts.pooling import prepare_for_jobs
from tests.support.site import (
    Order,
    add_order,
    db,
    notes,
    on,
    on_each_database,
    ran,
)

pytest_plugins = ["tests.support.site_fixtures"]


class CountConnections(Job):
    order: Order

    def handle(self):
        ran.append((self.order.note, db.engine.pool.checkedout()))
        self.order.note = "seen"


def dispatch_with_order(kind):
    kind(add_order(note="new")).dispatch()
    db.session.commit()
    db.session.close()


def hang_up_on(site, connection_id):
    with site.tables.link.connect() as other:
        if db.engine.name == "postgresql":
            other.execute(sa.select(sa.func.pg_terminate_backend(connection_id, 5000)))
        else:
            other.exec_driver_sql(f"KILL {connection_id}")


def own_connection_id():
    name = "pg_backend_pid" if db.engine.name == "postgresql" else "connection_id"
    # This goes past the session, which would take the call of a function for a possible write.
    cursor = db.session.connection().connection.cursor()
    cursor.execute(f"SELECT {name}()")
    return cursor.fetchone()[0]


@on_each_database
def test_loading_the_models_leaves_no_connection_held(site):
    dispatch_with_order(CountConnections)
    assert (site.work(), ran, notes()) == (["done"], [("new", 0)], ["seen"])


@pytest.mark.parametrize("store_name", ["postgresql", "mariadb"])
def test_an_isolation_level_that_the_app_chose_keeps_its_snapshot(make_site, store_name):
    site = make_site(store_name, SQLALCHEMY_ENGINE_OPTIONS={"isolation_level": "REPEATABLE READ"})
    dispatch_with_order(CountConnections)
    assert (site.work(), ran) == (["done"], [("new", 1)])


@on("postgresql")
def test_a_setting_that_a_carried_value_made_for_the_transaction_stays(site):
    class Look(CountConnections):
        def handle(self):
            ran.append(db.session.scalar(sa.text("SHOW app.tenant")))

    def enter(name):
        db.session.execute(sa.text(f"SET LOCAL app.tenant = '{name}'"))

    site.queue.carry("tenant", lambda: "acme", enter)
    dispatch_with_order(Look)
    assert (site.work(), ran) == (["done"], ["acme"])


@on("postgresql", "mariadb")
def test_a_job_that_only_read_has_succeeded_though_the_server_hung_up_on_it(site):
    class Mail(Job):
        def handle(self):
            db.session.scalars(sa.select(Order)).all()
            hang_up_on(site, own_connection_id())

    class Write(Mail):
        def handle(self):
            add_order()
            super().handle()

    site.queue.dispatch_many([Mail(), Write()])
    assert (site.work(), notes()) == (["done", "retry"], [])


@on("postgresql", "mariadb")
def test_a_connection_that_died_in_the_pool_costs_no_try(site):
    class Write(Job):
        tries = 1

        def handle(self):
            add_order(note="written")

    prepare_for_jobs(db.engine)
    Write().dispatch()
    pooled = own_connection_id()
    db.session.close()
    hang_up_on(site, pooled)
    time.sleep(0.03)  # A connection that was in use a moment ago is trusted.
    assert (site.work(), notes()) == (["done"], ["written"])


def test_waiting_for_a_pool_that_other_jobs_have_emptied_costs_no_try(make_site):
    pool = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 0.05}
    site = make_site(SQLALCHEMY_ENGINE_OPTIONS=pool)
    dispatch_with_order(CountConnections)
    (job,) = site.claim()
    with db.engine.connect():
        ending = Attempt(site.setup._replace(shares_process=True), job).run()
    assert ending.kind == "waiting"


def test_the_tasks_of_an_async_attempt_end_with_it(site):
    class MailAll(Job):
        backoff = 0

        async def handle(self):
            await asyncio.gather(self.mail("busy", self.attempt), self.mail("fine", self.attempt))

        async def mail(self, address, attempt):
            if (address, attempt) == ("busy", 1):
                raise ConnectionError
            try:
                await asyncio.sleep(0.01)
                ran.append(f"{address} {attempt}")
            except asyncio.CancelledError:
                ran.append(f"stopped in attempt {self.attempt}")
                raise

    MailAll().dispatch()
    assert site.work() == ["retry", "done"]
    assert ran == ["stopped in attempt 1", "busy 2", "fine 2"]


class Interrupted(Job):
    def handle(self):
        ran.append(self.attempt)
        raise KeyboardInterrupt


def test_ctrl_c_stops_a_drain_and_a_sync_dispatch(site):
    with site.queue.fake() as fake:
        Interrupted().dispatch()
        with pytest.raises(KeyboardInterrupt):
            fake.drain()
        assert fake.failed == []
    with pytest.raises(KeyboardInterrupt):
        Interrupted().dispatch(connection="sync")
    assert ran == [1, 1]
