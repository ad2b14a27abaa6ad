"""The queue's rows and locks never fail the app's own transaction."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from flask_queueing import Chain, Job, once
from flask_queueing.dispatch.delivery import Delivery
from flask_queueing.dispatch.outbox import Outbox
from tests.support.site import Order, Say, Ship, Solo, add_order, at_once, db, notes, on, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Debounced(Say):
    debounce = 600


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_unique_and_debounced_jobs_from_many_threads_all_commit(make_site, server, level):
    site = make_site(server, SQLALCHEMY_ENGINE_OPTIONS={"isolation_level": level})

    def place_orders(number):
        for _ in range(3):
            with site.app.app_context():
                add_order()
                db.session.flush()
                for word in "ab" if number % 2 else "ba":
                    Chain(Solo(word)).dispatch()
                Debounced("last").dispatch()
                db.session.commit()

    at_once(8, place_orders)
    outbox = Outbox(site.setup.connection)
    outbox.forward(outbox.waiting(100))
    site.work()
    assert (sorted(ran), len(notes()), outbox.waiting(1)) == (["a", "b"], 24, {})
    assert (site.counts(), len(site.driver.scan("debounce:"))) == ({"delayed": 24}, 1)


@on("postgresql", "mariadb")
def test_a_unique_job_outlives_a_crash_right_after_the_commit(site, monkeypatch):
    monkeypatch.setattr(Delivery, "deliver", lambda self, items: None)
    add_order()
    Solo().dispatch()
    db.session.commit()
    outbox = Outbox(site.setup.connection)
    entries = outbox.waiting(10)
    for expected in (["done"], []):  # Two workers have read the entry.
        outbox.forward(entries)
        outbox.remove(list(entries))
        assert site.work() == expected
    assert site.driver.scan("") == {}


@on("mariadb")
def test_a_select_of_a_function_that_writes_counts_as_a_write(site):
    insert = "INSERT INTO `order` (note) VALUES ('raw');"
    for name, access, body in [
        ("declared", "MODIFIES SQL DATA", insert),
        ("undeclared", "", insert),
        ("harmless", "", ""),
    ]:
        db.session.execute(sa.text(f"DROP FUNCTION IF EXISTS {name}"))
        create = f"CREATE FUNCTION {name}() RETURNS int {access}"
        db.session.execute(sa.text(f"{create} BEGIN {body} RETURN 1; END"))
    db.session.commit()
    for function, end, states in [
        ("now", db.session.rollback, ("queued", "queued")),
        ("declared", db.session.close, ("pending", "dropped")),
        ("undeclared", db.session.rollback, ("pending", "dropped")),
        ("undeclared", db.session.commit, ("pending", "queued")),
        ("harmless", db.session.close, ("pending", "queued")),
    ]:
        db.session.execute(sa.text(f"SELECT {function}()"))
        handle = Say().dispatch()
        before = handle.state
        end()
        assert (before, handle.state) == states, function


def test_dispatch_many_over_a_generator_that_flushes_is_like_a_loop_of_dispatches(site):
    def jobs():
        yield Say("first")
        order = add_order(id=7)
        db.session.flush()
        yield Ship(order)

    for end, expected in [(db.session.rollback, ["first"]), (db.session.commit, ["first", 7])]:
        ran.clear()
        assert site.queue.dispatch_many(jobs()) == 2
        end()
        site.work()
        assert ran == expected


@pytest.mark.parametrize("app_begins", [False, True])
def test_a_dispatch_during_an_open_read_does_not_fail_the_write_that_follows(make_site, app_begins):
    site = make_site()
    db.session.add_all(Order() for _ in range(10))
    db.session.commit()
    if app_begins:
        sa.event.listen(db.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    for order in db.session.scalars(sa.select(Order).execution_options(yield_per=2)):
        Say().dispatch()
        order.note = "seen"
        db.session.flush()
    db.session.commit()
    assert (notes(), site.counts()) == (["seen"] * 10, {"queued": 10})

    with site.app.app_context():
        for _ in db.session.execute(sa.text("SELECT * FROM 'order'")):
            Say().dispatch()
    assert site.counts() == {"queued": 20}


def test_once_holds_no_lock_while_its_job_goes_on(site):
    class Slow(Job):
        tries = 1

        def handle(self):
            if once("key"):
                ran.extend([once("key"), Say("with the key").dispatch().state])
                with closing(sqlite3.connect(db.engine.url.database, timeout=0)) as other:
                    other.execute("BEGIN IMMEDIATE")

    Slow().dispatch(), Slow().dispatch()
    assert (site.work(), ran) == (["done"] * 3, [False, "pending", "with the key"])


def test_the_loser_of_a_race_for_a_key_is_rolled_back_and_loses_no_try(site):
    class Racer(Job):
        name: str

        tries = 1

        def handle(self):
            if once("key"):
                add_order(note=self.name)
                Say(self.name).dispatch()
                if self.name == "loser":
                    site.finish(winner)

    Racer("loser").dispatch(), Racer("winner").dispatch()
    loser, winner = site.claim(2)
    assert (site.finish(loser), site.hurry()) == ("waiting", ["done", "done"])
    assert (notes(), ran) == (["winner"], ["winner"])


@on("sqlite", "postgresql")
def test_a_savepoint_that_rolls_back_frees_its_key(site):
    class Careful(Job):
        def handle(self):
            with pytest.raises(KeyError), db.session.begin_nested():
                ran.append(once("freed"))
                raise KeyError
            with db.session.begin_nested():
                ran.append(once("kept"))

    Careful().dispatch(), Careful().dispatch()
    assert (site.work(), ran) == (["done", "done"], [True, True, True, False])
