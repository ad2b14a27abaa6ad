"""The fixture that wraps each of an app's tests in a transaction, in its usual recipes."""

from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import scoped_session, sessionmaker

from flask_queueing import Job, once
from tests.support.site import Order, Say, Ship, Solo, add_order, db, everywhere, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


def replace_the_session(connection, patch):
    factory = sessionmaker(connection, join_transaction_mode="create_savepoint")
    patch.setattr(db, "session", scoped_session(factory))


def replace_the_engine(connection, patch):
    patch.setitem(db.engines, None, connection)
    patch.setitem(db.session.session_factory.kw, "join_transaction_mode", "create_savepoint")


def replace_the_engine_inside_a_savepoint(connection, patch):
    patch.setitem(db.engines, None, connection)
    connection.begin_nested()


def restart_a_savepoint(connection, patch):
    connection.begin_nested()
    factory = sessionmaker(connection)
    patch.setattr(db, "session", scoped_session(factory))
    db.session.begin_nested()

    @sa.event.listens_for(factory, "after_transaction_end")
    def restart(session, transaction):
        if transaction.nested and not transaction.parent.nested:
            session.expire_all()
            session.begin_nested()


class Award(Job):
    def handle(self):
        if once("award"):
            add_order(id=3, note="awarded")


@everywhere
@pytest.mark.parametrize("faked", [False, True], ids=["real", "fake"])
@pytest.mark.parametrize(
    "recipe",
    [
        replace_the_session,
        replace_the_engine,
        replace_the_engine_inside_a_savepoint,
        restart_a_savepoint,
    ],
)
def test_jobs_behave_as_in_production_and_no_row_outlives_the_test(site, recipe, faked, caplog):
    @site.app.post("/")
    def view():
        Say("from a view").dispatch()
        return "ok"

    with (
        db.engine.connect() as connection,
        pytest.MonkeyPatch.context() as patch,
        site.queue.fake() if faked else nullcontext() as fake,
    ):
        outer = connection.begin()
        recipe(connection, patch)
        use_the_queue(site, fake)
        db.session.remove()
        outer.rollback()

    assert (notes(), site.tables.counts(), site.tables.scan(""), caplog.text) == ([], {}, {}, "")
    assert once("award")
    db.session.rollback()


def use_the_queue(site, fake):
    work = fake.drain if fake else site.work
    assert Say("at once").dispatch().state == "queued"
    work()
    dropped = Ship(add_order(id=1)).dispatch()
    db.session.flush()
    db.session.rollback()
    kept = [Ship(order := add_order(id=2)).dispatch(), Solo().dispatch(), Solo().dispatch()]
    assert (dropped.state, kept[0].state) == ("dropped", "pending")
    db.session.commit()
    assert [handle.state for handle in kept] == ["queued", "queued", "duplicate"]

    assert order.note == ""
    assert Say("after a read").dispatch().state == "queued"
    db.session.rollback()
    site.app.test_client().post("/")
    Award().dispatch(), Award().dispatch()
    work()
    assert ran == ["at once", 2, "hello", "after a read", "from a view"]
    if fake:
        assert order.note == "shipped"
    assert db.session.scalars(sa.select(Order.note).order_by(Order.note)).all() == [
        "awarded",
        "shipped",
    ]
    assert (once("award"), once("another")) == (False, True)
