"""Ways of wiring an app up that the queue has to put up with."""

import traceback

import pytest
import sqlalchemy as sa
from flask import Flask

from flask_queueing import Batch, Event, Job, Queueing
from flask_queueing.app.runtime import EXTENSION
from flask_queueing.errors import SchemaError
from flask_queueing.middleware import RateLimited, WithoutOverlapping
from tests.support import wait_for
from tests.support.site import Say, Ship, add_order, db, everywhere, notes, on, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Rang(Event):
    pass


def test_an_app_factory_that_runs_twice_registers_each_listener_of_a_loop_once():
    queue, calls = Queueing(), []

    def forwarder(target):
        def forward(event: Rang):
            calls.append(target["name"])

        return forward

    for _ in range(2):
        app = Flask(__name__)
        app.config.update(QUEUE_CONNECTION="sync", QUEUE_DISCOVER=[])
        queue.init_app(app)
        for name in "abc":
            queue.listen(forwarder({"name": name}))
    with app.app_context():
        Rang().dispatch()
    assert calls == ["a", "b", "c"]


def test_the_queues_connections_get_listeners_that_were_added_after_init_app(tmp_path):
    app, connected = Flask(__name__), []
    app.config.update(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/app.db", QUEUE_DISCOVER=[])
    db.init_app(app)
    Queueing(app, db)
    with app.app_context():
        sa.event.listen(db.engine, "connect", lambda raw, _: connected.append(raw))
        db.create_all()
        Say().dispatch()
        assert len(connected) == 2
        app.extensions[EXTENSION].connections.close()
        db.engine.dispose()


def test_a_database_error_in_the_apps_transaction_quotes_no_argument(make_site):
    make_site(SQLALCHEMY_DATABASE_URI="sqlite://")
    db.session.execute(sa.text("DROP TABLE queue_jobs"))
    add_order()
    Say("hunter").dispatch()
    with pytest.raises(SchemaError) as caught:
        db.session.commit()
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


@on("postgresql")
def test_a_stale_connection_before_the_job_begins_uses_no_try(site):
    order = saved_order()
    handle = Ship(order).dispatch()
    pid = db.session.scalar(sa.text("SELECT pg_backend_pid()"))
    db.session.close()
    site.tables.link.run(lambda c: c.exec_driver_sql(f"SELECT pg_terminate_backend({pid}, 5000)"))

    assert site.work() == ["waiting"]
    assert site.queue.find(handle.id).attempts == 0
    assert (site.hurry(), notes()) == (["done"], ["shipped"])


def test_a_member_that_is_refused_rolls_back_the_job_that_added_it(make_site):
    site = make_site(QUEUE_MAX_PAYLOAD=100)

    class Adds(Job):
        tries = 1

        def handle(self):
            add_order(note="written")
            self.add_to_batch([Say("x" * 200)])

    Batch([Adds()]).dispatch()
    assert (site.work(), notes()) == (["failed"], [])


@everywhere
@pytest.mark.parametrize("gate", [WithoutOverlapping("key"), RateLimited("key", "1/2s")])
def test_a_queue_that_nobody_serves_strands_no_job_of_another_at_a_gate(site, gate):
    def take(queue):
        site.driver.poll()
        return site.driver.claim(queue, 1, f"{queue}.0.0")

    class Gated(Say):
        def middleware(self):
            return [gate]

        def handle(self):
            super().handle()
            if self.word == "holder":
                for queue in ("paused", "served"):
                    Gated(queue).dispatch(queue=queue)
                    ran.extend(map(site.finish, take(queue)))

    Gated("holder").dispatch()
    site.step()
    site.finish(*wait_for(lambda: take("served")))
    assert ran == ["holder", "waiting", "waiting", "served"]
