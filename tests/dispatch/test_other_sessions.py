"""Dispatching inside a transaction that is not that of `db.session`."""

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_queueing import Chain, Event, Listener, QueuedListener
from flask_queueing.dispatch.delivery import Delivery
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.errors import DispatchError, SchemaError
from tests.support.site import Order, Say, Ship, Solo, add_order, db, everywhere, notes, on, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Imported(Event):
    order: Order | None = None


class Index(QueuedListener):
    def handle(self, event: Imported):
        ran.append("indexed")


class Announce(Listener):
    after_commit = True

    def handle(self, event: Imported):
        ran.append("announced")


@everywhere
def test_a_job_follows_the_session_that_holds_its_models(site):
    foreign = sa.create_engine(db.engine.url, poolclass=sa.NullPool)
    for engine in (db.engine, db.engine.execution_options(logging_token="x"), foreign):
        for ending, state in [("rollback", "dropped"), ("commit", "queued")]:
            with Session(engine) as session:
                session.add(order := Order())
                unsaved = Ship(order).dispatch()
                session.flush()
                nested = Chain(Say({"orders": [order]})).dispatch()
                Imported(order).dispatch()
                assert (unsaved.state, nested.state, site.counts()) == ("pending", "pending", {})
                assert ran == []
                getattr(session, ending)()
            assert unsaved.state == state
        assert (site.work(), ran[0]) == (["done"] * 3, "announced")
        ran.clear()
    assert notes() == ["shipped"] * 3


@everywhere
@pytest.mark.parametrize("kind", ["session", "connection"])
def test_a_job_follows_the_session_or_connection_that_it_is_given(site, kind):
    for ending, expected in [("rollback", []), ("commit", [1, 2, 3, "announced", "indexed"])]:
        with Session(db.engine) if kind == "session" else db.engine.connect() as given:
            given.execute(sa.insert(Order))
            handle = Solo(1).dispatch(session=given)
            site.queue.dispatch_many([Say(2), Say(3)], session=given)
            Imported().dispatch(session=given)
            with pytest.raises(KeyError), given.begin_nested():
                Say("undone").dispatch(session=given)
                raise KeyError
            assert (handle.state, site.counts(), ran) == ("pending", {}, [])
            getattr(given, ending)()
            assert handle.state == ("queued" if expected else "dropped")
        site.work()
        assert sorted(ran, key=str) == expected


@everywhere
def test_on_a_connection_the_job_is_stored_in_the_datas_own_transaction(site, monkeypatch):
    monkeypatch.setattr(Delivery, "deliver", lambda self, items: None)
    with db.engine.begin() as connection:
        connection.execute(sa.insert(Order))
        Say().dispatch(session=connection)
    stored = len(Outbox(site.setup.connection).waiting(9)) + site.counts().get("queued", 0)
    assert (stored, notes()) == (1, [""])


def test_a_connection_cannot_commit_without_its_job(make_site, tmp_path):
    make_site(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / 'bare.sqlite'}")
    db.metadata.tables["queue_jobs"].drop(db.engine)
    with pytest.raises(SchemaError), db.engine.begin() as connection:
        connection.execute(sa.insert(Order))
        handle = Say().dispatch(session=connection)
    assert (handle.state, notes()) == ("dropped", [])


@on("postgresql")
def test_a_commit_that_the_server_refuses_raises_as_usual_and_drops_the_job(site):
    with pytest.raises(sa.exc.IntegrityError), db.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE twice (n int UNIQUE INITIALLY DEFERRED)")
        connection.exec_driver_sql("INSERT INTO twice VALUES (1), (1)")
        handle = Say().dispatch(session=connection)
    assert (handle.state, site.counts()) == ("dropped", {})


@everywhere
def test_a_session_inside_a_connections_transaction_waits_for_that_one(site):
    for ending, state in [("rollback", "dropped"), ("commit", "queued")]:
        with db.engine.connect() as connection:
            connection.begin()
            with Session(connection) as session:
                session.add(order := Order())
                handle = Ship(order).dispatch()
                session.commit()
                later = Say().dispatch(session=session)
            assert (handle.state, site.counts()) == ("pending", {})
            getattr(connection, ending)()
        assert handle.state == later.state == state
    assert (site.work(), notes()) == (["done", "done"], ["shipped"])


@pytest.mark.parametrize("connection", ["database", "sync"])
@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_an_unrelated_job_never_waits_for_the_callers_own_sqlite_lock(site, connection, ending):
    for opened in (Session(db.engine), db.engine.connect()):
        for statement in (sa.insert(Order), sa.text("BEGIN IMMEDIATE")):
            opened.execute(statement)
            Say().dispatch(connection=connection)
            opened.rollback()
        opened.execute(sa.insert(Order))
        Say().dispatch(connection=connection)
        getattr(opened, ending)()
        opened.close()
    site.work()
    assert ran == ["hello"] * 6


@on("postgresql")
def test_a_listener_after_another_sessions_commit_does_not_commit_for_db_session(site):
    add_order(note="half done")
    with Session(db.engine) as session, session.begin():
        Imported().dispatch(session=session)
    assert (ran, notes()) == (["announced"], [])


def test_what_cannot_be_followed_is_refused(site):
    with pytest.raises(DispatchError, match="Engine has no transaction to follow"):
        Say().dispatch(session=db.engine)
    with Session(db.engine) as session:
        session.add(order := Order())
        with pytest.raises(DispatchError, match=r"dispatch\(session=...\)"):
            Say([order, add_order()]).dispatch()
    assert Say().dispatch(session=db.session).state == "pending"
    db.session.rollback()
