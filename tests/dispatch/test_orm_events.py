"""A dispatch works from every event of a session or a mapper."""

from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from flask_queueing.dispatch.delivery import Delivery
from tests.support.site import Order, Say, Ship, add_order, db, notes, on, ran

pytest_plugins = ["tests.support.site_fixtures"]

OF_SESSIONS = """
    after_transaction_create after_transaction_end after_begin do_orm_execute before_attach
    after_attach transient_to_pending pending_to_persistent persistent_to_deleted
    deleted_to_detached loaded_as_persistent before_flush after_flush after_flush_postexec
    before_commit after_commit after_rollback after_soft_rollback persistent_to_transient
""".split()  # noqa: SIM905
OF_MAPPERS = """
    before_insert after_insert before_update after_update before_delete after_delete load expire
""".split()  # noqa: SIM905


def listen(stack, target, name, listener):
    sa.event.listen(target, name, listener)
    stack.callback(sa.event.remove, target, name, listener)


def live_a_whole_life():
    order = add_order()
    db.session.commit()
    db.session.expunge(order)
    order = db.session.scalars(sa.select(Order)).one()
    order.note = "changed"
    db.session.commit()
    db.session.delete(order)
    db.session.commit()
    order = add_order()
    db.session.flush()
    db.session.rollback()


@on("sqlite", "postgresql", "redis")
@pytest.mark.parametrize("after_commit", [None, False, True])
def test_every_event_can_dispatch(site, after_commit, caplog):
    for name in OF_SESSIONS + OF_MAPPERS:
        handles = []

        def dispatch_once(*_, name=name, handles=handles):
            if not handles:
                handles.append(None)  # The dispatch may cause this very event.
                handles[0] = Say(name).dispatch(after_commit=after_commit)

        with site.app.app_context(), ExitStack() as stack:
            listen(stack, Order if name in OF_MAPPERS else db.session(), name, dispatch_once)
            live_a_whole_life()
        assert (name, handles[0].state) == (name, "queued")
    assert (site.counts(), caplog.text) == ({"queued": len(OF_SESSIONS + OF_MAPPERS)}, "")


@on("sqlite", "postgresql")
@pytest.mark.parametrize("name", ["before_insert", "after_insert"])
def test_a_job_for_the_model_that_is_being_saved_waits_for_its_key(site, name, caplog):
    with ExitStack() as stack:
        listen(stack, Order, name, lambda *args: Ship(args[2]).dispatch(after_commit=False))
        add_order(id=1)
        db.session.flush()
        db.session.rollback()
        assert "Dropped Ship" in caplog.text
        add_order(id=2)
        db.session.commit()
    assert (site.work(), ran, notes()) == (["done"], [2], ["shipped"])


@pytest.mark.parametrize("name", ["before_commit", "after_flush_postexec", "open savepoint"])
def test_a_job_from_the_last_moment_is_still_stored_with_the_data(site, name, monkeypatch):
    monkeypatch.setattr(Delivery, "deliver", lambda self, items: None)
    session = db.session()
    with session.begin():
        add_order()
        if name != "after_flush_postexec":
            session.flush()
        if name == "open savepoint":
            session.begin_nested()
            Say().dispatch()
        else:
            sa.event.listen(session, name, lambda *_: Say().dispatch(), once=True)
    assert site.counts() == {"queued": 1}
