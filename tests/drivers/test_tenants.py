"""However an app picks a tenant's schema, there is one queue."""

import threading

import pytest
import sqlalchemy as sa
from flask import g, has_app_context

from flask_queueing import Job, once
from flask_queueing.drivers.sql import schema
from flask_queueing.support.ids import digest
from tests.drivers.helpers import execute, outsider
from tests.support.site import Order, Say, Solo, add_order, db, ran

pytestmark = pytest.mark.stores("postgresql", "mariadb")


class Tenants:
    """The app's tables in the usual schema, and a schema for each of two tenants."""

    def __init__(self, store):
        self.url = store.database_url
        self.is_postgresql = store.name == "postgresql"
        database = sa.make_url(self.url).database
        self.usual = "public" if self.is_postgresql else database
        self.with_copies, self.without_copies = f"{database}_a", f"{database}_b"
        execute(self.url, *(f"CREATE SCHEMA {database}_{letter}" for letter in "ab"))

    def create(self, name, tables=None):
        with outsider(self.url) as connection:
            db.metadata.create_all(
                connection.execution_options(schema_translate_map={None: name}), tables
            )

    def create_all(self):
        self.create(self.usual)
        self.create(self.with_copies)
        self.create(self.without_copies, [Order.__table__])

    def switch(self, name):
        return f"SET search_path TO {name}" if self.is_postgresql else f"USE {name}"

    def switch_on(self, engine, event, choose):
        def listener(raw, *_):
            with raw.cursor() as cursor:
                cursor.execute(self.switch(choose()))
            raw.commit()

        sa.event.listen(engine, event, listener)

    def count(self, name, table):
        return execute(self.url, f"SELECT count(*) FROM {name}.{table}")[0]


@pytest.fixture
def tenants(store, open_site):
    tenants = Tenants(store)
    open_site()  # This puts the queue's tables on the metadata.
    return tenants


def by_statement(site, tenants):
    return lambda name: db.session.execute(sa.text(tenants.switch(name)))


def by_the_sessions_map(site, tenants):
    def enter(name):
        schemas = {None: name, tenants.usual: name}
        db.session.connection(execution_options={"schema_translate_map": schemas})

    return enter


def at_checkout(site, tenants):
    tenants.switch_on(site.engine, "checkout", lambda: g.tenant)
    return lambda name: setattr(g, "tenant", name)


def at_checkout_from_a_global(site, tenants):
    chosen = []
    tenants.switch_on(site.engine, "checkout", lambda: chosen[-1])
    return chosen.append


def at_connect(site, tenants):
    def choose():
        return g.get("tenant", tenants.usual) if has_app_context() else tenants.usual

    tenants.switch_on(site.engine, "connect", choose)
    return lambda name: setattr(g, "tenant", name)


def at_connect_from_a_thread_local(site, tenants):
    local = threading.local()
    tenants.switch_on(site.engine, "connect", lambda: getattr(local, "tenant", tenants.usual))
    return lambda name: setattr(local, "tenant", name)


def test_a_tenants_jobs_and_records_go_to_the_one_queue(open_site, tenants):
    tenants.create_all()
    worker, expected = open_site(), []
    for way in [
        by_statement,
        by_the_sessions_map,
        at_checkout,
        at_checkout_from_a_global,
        at_connect,
        at_connect_from_a_thread_local,
    ]:
        for name in (tenants.with_copies, tenants.without_copies):
            # The very first thing that this process does, it does for a tenant.
            site, label = open_site(), f"{way.__name__} {name}"
            enter = way(site, tenants)
            for jobs in ([Say(label)], [Say(label), Say(label)], [Solo(label)]):
                enter(name)
                add_order()
                handles = [job.dispatch() for job in jobs]
                db.session.commit()
                assert {handle.state for handle in handles} == {"queued"}, label
            enter(name)
            assert site.driver.add_record(label, 1, within=site.driver.connection_of(db.session()))
            Say(label).dispatch(after_commit=False)
            db.session.commit()
            assert worker.driver.get(label, int) == 1
            expected += [label] * 5

    worker.work()
    assert ran == expected
    assert tenants.count(tenants.with_copies, "order") == 18
    for table in ("queue_jobs", "queue_records"):
        assert tenants.count(tenants.with_copies, table) == 0


def test_a_job_that_writes_for_a_tenant_is_not_run_again(open_site, tenants):
    class Write(Job):
        def handle(self):
            db.session.execute(sa.text(tenants.switch(tenants.with_copies)))
            add_order()

    tenants.create_all()
    site = open_site()
    Write().dispatch()
    (job,) = site.claim()
    site.attempt(job)

    assert site.finish(job) == "done"
    assert tenants.count(tenants.with_copies, "order") == 1
    assert tenants.count(tenants.with_copies, "queue_records") == 0


@pytest.mark.parametrize("way", [by_statement, by_the_sessions_map])
def test_each_tenant_has_its_own_once_keys_and_those_of_0_1_0_still_count(open_site, tenants, way):
    def is_new(name, key):
        enter(name)
        answer = once(key)
        db.session.commit()
        return answer

    tenants.create_all()
    execute(tenants.url, f"CREATE SCHEMA {(third := tenants.without_copies + 'c')}")
    for name, key in [(tenants.with_copies, "its own"), (tenants.usual, "shared")]:
        execute(tenants.url, f"INSERT INTO {name}.queue_once VALUES ('{digest(key)}', 0)")
    enter = way(open_site(), tenants)
    everyone = [tenants.with_copies, tenants.without_copies, third, tenants.usual]

    assert [is_new(name, "points:1") for name in everyone * 2] == [True] * 4 + [False] * 4
    assert not is_new(tenants.with_copies, "its own")
    assert not is_new(tenants.without_copies, "shared")


@pytest.mark.parametrize("event", ["connect", "checkout"])
def test_an_app_that_always_picks_one_schema_keeps_its_queue_there(open_site, tenants, event):
    if event == "connect":
        tenants.create(tenants.usual)  # the queue of another app
    site = open_site()
    tenants.switch_on(site.engine, event, lambda: tenants.with_copies)

    assert "queue_jobs" in schema.migrate(site.driver)
    Say().dispatch()
    assert tenants.count(tenants.with_copies, "queue_jobs") == 1


@pytest.mark.parametrize("declared", [None, "placeholder"])
def test_migrate_sees_its_own_tables_through_an_engines_map(open_site, tenants, declared):
    options = {"schema_translate_map": {declared: tenants.with_copies}}
    site = open_site(metadata=sa.MetaData(schema=declared), execution_options=options)

    assert schema.migrate(site.driver) == ["queue_jobs", "queue_records", "queue_once"]
    assert schema.migrate(site.driver) == []
    Solo().dispatch()
    assert tenants.count(tenants.with_copies, "queue_jobs") == 1
    assert site.work() == ["done"]


def test_migrate_creates_the_schema_that_the_metadata_names(open_site, tenants):
    site = open_site(metadata=sa.MetaData(schema=(name := tenants.with_copies + "_shared")))
    schema.migrate(site.driver)
    Say().dispatch()

    assert tenants.count(name, "queue_jobs") == 1


@pytest.mark.stores("postgresql")
def test_a_path_that_another_client_left_in_pgbouncer_misleads_nobody(
    open_site, tenants, pgbouncer
):
    tenants.create_all()
    url = pgbouncer.in_front_of(tenants.url)
    execute(url, tenants.switch(tenants.with_copies))
    open_site(url)
    Say().dispatch()

    assert tenants.count(tenants.usual, "queue_jobs") == 1


@pytest.mark.stores("postgresql")
def test_doctor_finds_the_jobs_that_0_1_0_left_with_a_tenant(open_site, tenants):
    tenants.create_all()
    site = open_site()
    Say().dispatch()
    assert site.driver.risks() == []
    execute(
        tenants.url,
        f"INSERT INTO {tenants.with_copies}.queue_jobs SELECT * FROM queue_jobs",
        "DELETE FROM queue_jobs",
    )

    (risk,) = site.driver.risks()
    execute(tenants.url, risk.fix.removeprefix("Move them: "))
    assert (site.driver.risks(), site.work()) == ([], ["done"])
