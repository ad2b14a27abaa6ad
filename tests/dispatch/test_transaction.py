"""When a dispatch is queued, by the state of the session."""

import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import Batch, Chain, Event, Job, Listener, QueuedListener
from flask_queueing.errors import DispatchError, SchemaError
from tests.support.site import (
    Order,
    Say,
    Ship,
    Site,
    Solo,
    add_order,
    db,
    everywhere,
    notes,
    on,
    on_each_database,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]

INSERT = """INSERT INTO {order} (note) VALUES ('raw')"""


class Knocked(Event):
    pass


class Answer(QueuedListener):
    def handle(self, event: Knocked):
        ran.append("listener")


class Relayed(Event):
    pass


class Relay(Listener):
    def handle(self, event: Relayed):
        Say("from a listener").dispatch()


def raw(sql):
    table = db.engine.dialect.identifier_preparer.quote("order")
    return db.session.execute(sa.text(sql.format(order=table)))


def dispatch_each_kind():
    Say("plain").dispatch()
    Say("delayed").dispatch(delay=600)
    Knocked().dispatch()
    Relayed().dispatch()
    Chain(Say("step 1"), Say("step 2")).dispatch()
    Batch([Solo("member")], then=Say("then")).dispatch()


EACH_KIND = sorted(
    ["plain", "delayed", "listener", "from a listener", "step 1", "step 2", "member", "then"]
)
WRITES = {
    "pending": lambda order: add_order(),
    "dirty": lambda order: setattr(order, "note", "changed"),
    "deleted": lambda order: db.session.delete(order),
    "flushed": lambda order: (add_order(), db.session.flush()),
    "autoflushed": lambda order: (add_order(), db.session.scalar(sa.select(Order))),
    "bulk": lambda order: db.session.execute(sa.update(Order).values(note="all")),
    "raw": lambda order: raw(f"/* select */ -- select\n {INSERT.lower()}"),
    "connection": lambda order: db.session.connection().execute(sa.insert(Order)),
    "begin": lambda order: db.session.begin(),
    "begin_nested": lambda order: db.session.begin_nested(),
}
READS = {
    "fresh": lambda order: db.session.remove(),
    "read": lambda order: db.session.scalars(sa.select(Order)).all(),
    "raw": lambda order: raw("\n WITH a AS (SELECT 1 AS n) SELECT n FROM a"),
    "locked": lambda order: db.session.scalar(sa.select(Order).with_for_update()),
    "committed": lambda order: (add_order(), db.session.commit(), order.id),
    "rolled back": lambda order: (add_order(), db.session.flush(), db.session.rollback()),
    "unchanged": lambda order: setattr(order, "note", order.note),
}


@everywhere
def test_with_uncommitted_writes_a_job_goes_with_the_commit_or_the_rollback(site, caplog):
    for name, write in WRITES.items():
        order = saved_order()
        for end, state in [(db.session.rollback, "dropped"), (db.session.commit, "queued")]:
            write(order)
            handle = Solo(name).dispatch()
            assert (name, handle.state, site.counts()) == (name, "pending", {})
            end()
            assert (name, handle.state) == (name, state)
        site.work()
    assert ran == list(WRITES)
    assert caplog.text == ""


@everywhere
def test_with_nothing_uncommitted_a_job_is_queued_at_once(site):
    for name, read in READS.items():
        read(saved_order())
        assert (name, Say().dispatch().state) == (name, "queued")
        db.session.rollback()
    assert site.counts() == {"queued": len(READS)}


@on("postgresql")
def test_a_select_that_writes_counts_as_a_write(site):
    raw(f"CREATE OR REPLACE FUNCTION add_order() RETURNS void AS $${INSERT}$$ LANGUAGE sql")
    db.session.commit()
    for statement in ("SELECT add_order()", f"WITH a AS ({INSERT} RETURNING id) SELECT * FROM a"):
        raw("SELECT 1")
        assert Say().dispatch().state == "queued"
        raw(statement)
        assert Say().dispatch().state == "pending"
        db.session.rollback()


@everywhere
def test_a_savepoint_takes_its_jobs_with_it(site):
    with db.session.begin_nested():
        Say("released").dispatch()
        inner = db.session.begin_nested()
        with db.session.begin_nested():
            add_order(note="undone")
            dropped = Solo("again").dispatch()
        inner.rollback()
    assert (dropped.state, site.counts()) == ("dropped", {})
    Solo("again").dispatch()
    add_order(note="kept")
    db.session.commit()
    site.work()
    assert (ran, notes()) == (["released", "again"], ["kept"])


@everywhere
def test_a_released_savepoint_does_not_survive_the_outer_rollback(site):
    with db.session.begin_nested():
        handle = Ship(add_order()).dispatch()
    db.session.rollback()
    assert (handle.state, site.counts(), notes()) == ("dropped", {}, [])


@everywhere
def test_writes_that_a_savepoint_undid_hold_no_job_back(site, caplog):
    taken = saved_order().id
    db.session.remove()
    raw("SELECT 1")
    with pytest.raises(sa.exc.IntegrityError), db.session.begin_nested():
        add_order(id=taken)
        Say("inside").dispatch()
    Say("it was taken").dispatch()
    db.session.remove()
    site.work()
    assert (ran, caplog.text) == (["it was taken"], "")


@everywhere
def test_a_begin_block_is_the_transaction(site):
    with pytest.raises(KeyError), db.session.begin():
        Say("raised").dispatch()
        raise KeyError
    with db.session.begin():
        Say("no writes").dispatch()
        Ship(add_order(id=7)).dispatch()
        assert site.counts() == {}
    site.work()
    assert (ran, notes()) == (["no writes", 7], ["shipped"])


@everywhere
def test_a_commit_that_fails_in_its_flush_queues_nothing(site, caplog):
    taken = saved_order().id
    db.session.remove()
    add_order(id=taken)
    before = Solo().dispatch()
    with pytest.raises(sa.exc.IntegrityError):
        db.session.commit()
    after = Say().dispatch()
    db.session.remove()
    assert (before.state, after.state, site.counts()) == ("dropped", "dropped", {})
    assert "Say" in caplog.text
    assert Solo().dispatch().state == "queued"


@everywhere
def test_a_session_that_ends_without_a_commit_drops_its_jobs_with_a_warning(site, caplog):
    add_order()
    closed = Say("a secret").dispatch()
    db.session.close()
    with site.app.app_context():
        torn_down = Ship(add_order()).dispatch()
        db.session.flush()
    db.session.commit()
    assert (closed.state, torn_down.state, site.counts()) == ("dropped", "dropped", {})
    assert [(r.levelname, r.message.partition(":")[0]) for r in caplog.records] == [
        ("WARNING", "Dropped Say"),
        ("WARNING", "Dropped Ship"),
    ]


@everywhere
def test_after_commit_true_waits_even_in_a_clean_session(site):
    order_id = saved_order().id

    def change():
        db.session.get(Order, order_id).note = "changed"

    for before, after, state in [
        ([], [add_order, db.session.commit], "queued"),
        ([], [], "queued"),
        ([], [lambda: db.session.get(Order, order_id), db.session.close], "queued"),
        ([], [db.session.rollback], "dropped"),
        ([], [add_order, db.session.close], "dropped"),
        ([], [lambda: raw(INSERT)], "dropped"),
        ([], [change], "dropped"),
        ([change], [db.session.close], "dropped"),
    ]:
        with site.app.app_context():
            for action in before:
                action()
            handle = Say().dispatch(after_commit=True)
            assert handle.state == "pending"
            for action in after:
                action()
        assert handle.state == state, (before, after)


@everywhere
def test_after_commit_false_survives_a_rollback(site):
    class Alarm(Say):
        after_commit = False

    add_order()
    assert Alarm().dispatch().state == "queued"
    assert Alarm().dispatch(after_commit=True).state == "pending"
    with pytest.raises(KeyError), db.session.begin_nested():
        flushed = Solo().dispatch(after_commit=False)
        # SQLite lets nobody else write now, so the job follows as soon as the lock is free.
        assert flushed.state == ("pending" if site.store == "sqlite" else "queued")
        raise KeyError
    db.session.rollback()
    assert (flushed.state, site.counts(), notes()) == ("queued", {"queued": 2}, [])


def test_the_sync_connection_does_not_run_a_job_against_the_callers_sqlite_lock(site):
    order = saved_order()
    raw(INSERT)
    Ship(order).dispatch(connection="sync", after_commit=False)
    db.session.rollback()
    assert notes() == ["shipped"]


def test_the_setting_turns_waiting_off_unless_the_job_asks_for_it(make_site):
    make_site(QUEUE_AFTER_COMMIT="false")
    add_order()
    assert Say().dispatch().state == "queued"
    assert Say().dispatch(after_commit=True).state == "pending"
    db.session.rollback()


@everywhere
def test_views_commands_and_jobs_follow_the_same_rules(site):
    def act(ending):
        add_order()
        dispatch_each_kind()
        assert set(site.counts()) <= {"running"}
        getattr(db.session, ending)()
        return "ok"

    class Act(Job):
        ending: str

        def handle(self):
            act(self.ending)

    site.app.testing = True
    site.app.post("/<ending>")(act)
    for ending in ("rollback", "commit"):
        site.app.cli.command(ending)(lambda ending=ending: act(ending))
    for start in (
        lambda ending: site.app.test_client().post(f"/{ending}"),
        lambda ending: site.app.test_cli_runner().invoke(args=ending, catch_exceptions=False),
        lambda ending: Act(ending).dispatch(),
    ):
        for ending, expected in [("rollback", []), ("commit", EACH_KIND)]:
            ran.clear()
            start(ending)
            assert set(site.hurry()) <= {"done"}
            assert sorted(ran) == expected


@everywhere
def test_a_jobs_dispatches_commit_when_it_returns_and_go_when_it_raises(site):
    class Parent(Job):
        tries = 2

        def handle(self):
            Ship(add_order(id=self.attempt)).dispatch()
            if self.attempt == 1:
                raise KeyError

    Parent().dispatch()
    assert site.hurry() == ["retry", "done", "done"]
    assert ran == [2]


@everywhere
def test_the_job_is_stored_in_the_datas_own_transaction(site):
    """Counted as the commit begins, on its connection. One job comes from an ORM event."""
    table = db.metadata.tables["queue_records" if site.store == "redis" else "queue_jobs"]
    stored = []

    @sa.event.listens_for(db.engine, "commit", once=True)
    def count(connection):
        stored.append(connection.scalar(sa.select(sa.func.count()).select_from(table)))

    @sa.event.listens_for(db.session(), "pending_to_persistent")
    def announce(session, order):
        Ship(order).dispatch()

    saved_order(id=3)
    site.work()
    assert (stored, ran) == ([1], [3])


def test_other_before_commit_listeners_still_see_the_new_objects(site):
    sa.event.listen(db.session(), "before_commit", lambda session: ran.extend(session.new))
    Ship(order := add_order()).dispatch()
    db.session.commit()
    assert (ran, site.counts()) == ([order], {"queued": 1})


def test_data_cannot_commit_without_its_job(make_site, tmp_path):
    make_site(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / 'bare.sqlite'}")
    db.metadata.tables["queue_jobs"].drop(db.engine)
    for flush in (db.session.flush, lambda: None):
        add_order()
        flush()
        Say().dispatch()
        with pytest.raises(SchemaError, match="flask queue migrate"):
            db.session.commit()
        with pytest.raises((SchemaError, sa.exc.PendingRollbackError)):
            db.session.commit()
        db.session.rollback()
    assert notes() == []


def test_a_model_that_left_the_session_stops_the_commit(site):
    Ship(order := add_order()).dispatch()
    db.session.expunge(order)
    with pytest.raises(DispatchError, match="Order left the session"):
        db.session.commit()


@on_each_database
def test_dispatch_flushes_nothing_and_takes_the_arguments_as_they_are(site):
    order, words = add_order(), ["one"]
    Ship(order).dispatch()
    Say(words).dispatch()
    words.append("two")
    assert order.id is None
    db.session.commit()
    site.work()
    assert ran == [order.id, ["one"]]


def test_writes_to_another_bind_count_and_are_there_before_the_job(tmp_path, request):
    two = SQLAlchemy()

    class Entry(two.Model):
        __bind_key__ = "audit"
        id: Mapped[int] = mapped_column(primary_key=True)

    site = Site(
        {
            "SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path / 'main.sqlite'}",
            "SQLALCHEMY_BINDS": {"audit": f"sqlite:///{tmp_path / 'audit.sqlite'}"},
        },
        two,
    )
    request.addfinalizer(site.close)
    with site.app.app_context():
        two.create_all()
        seen = []
        sa.event.listen(two.session(), "after_commit", lambda _: seen.append(site.counts()))
        for end, state in [(two.session.rollback, "dropped"), (two.session.commit, "queued")]:
            two.session.execute(sa.insert(Entry))
            handle = Say().dispatch()
            end()
            assert handle.state == state
    assert seen == [{}]


def test_an_in_memory_database_follows_the_same_rules(make_site):
    site = make_site(SQLALCHEMY_DATABASE_URI="sqlite://")
    raw("SELECT 1")
    with site.app.app_context():  # Another session, on the one connection that there is.
        raw("SELECT 1")
    for end in (db.session.rollback, db.session.commit):
        raw(INSERT)
        dispatch_each_kind()
        assert site.queue.find("none") is None  # A look must not end the transaction.
        end()
    site.hurry()
    assert (sorted(ran), notes()) == (EACH_KIND, ["raw"])


def test_a_model_that_is_deleted_after_the_dispatch_stops_the_commit(site):
    Ship(order := saved_order()).dispatch(after_commit=True)
    db.session.delete(order)
    with pytest.raises(DispatchError, match="deleted"):
        db.session.commit()
