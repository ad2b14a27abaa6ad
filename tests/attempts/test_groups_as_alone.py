"""What a job of a bulk group reads, and what surrounds it, is as it would be if it ran alone."""

from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal

import pytest
import sqlalchemy as sa
from flask import current_app, g
from flask_sqlalchemy import SQLAlchemy
from opentelemetry.sdk.trace import TracerProvider
from sqlalchemy.orm import Mapped, column_property, mapped_column, relationship

from flask_queueing import Event, Job, Listener, current_job, job, signals
from flask_queueing.attempts import grouping
from flask_queueing.rules.settling import settle
from tests.attempts.test_groups import Append, Send, orders, queue_all
from tests.support.site import Order, Say, Site, add_order, db, notes, on, on_each_database, ran
from tests.support.thread import Thread

pytest_plugins = ["tests.support.site_fixtures"]

shop = SQLAlchemy()
author = ContextVar("author", default="")


class Item(shop.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    cart_id: Mapped[int] = mapped_column(sa.ForeignKey("cart.id"))
    cart: Mapped["Cart"] = relationship(back_populates="items")
    added_by: Mapped[str] = mapped_column(default=lambda: g.get("author") or author.get())


class Cart(shop.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int] = mapped_column(default=0)
    version: Mapped[int] = mapped_column()
    items: Mapped[list[Item]] = relationship(back_populates="cart", cascade="all, delete-orphan")
    size = column_property(
        sa.select(sa.func.count()).where(Item.cart_id == id).scalar_subquery(), deferred=True
    )

    __mapper_args__ = {"version_id_col": version}


class Audit(shop.Model):
    __bind_key__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def shop_site(tmp_path):
    """An app with related models, in two databases. It has the empty carts 1 and 2."""
    settings = {
        "SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/shop.db",
        "SQLALCHEMY_BINDS": {"audit": f"sqlite:///{tmp_path}/audit.db"},
    }
    site = Site(settings, shop)
    ran.clear()
    with site.app.app_context():
        shop.create_all()
        shop.session.add_all([Cart(id=1), Cart(id=2)])
        shop.session.commit()
        yield site
    site.close()


def work_on(shop_site, jobs):
    """Returns the kinds of the first group's outcomes."""
    shop_site.queue.dispatch_many(jobs)
    shop.session.commit()
    return Thread(shop_site).step()


def column(attribute):
    return shop.session.scalars(sa.select(attribute).order_by(attribute.class_.id)).all()


# What it reads


@on_each_database
@pytest.mark.parametrize("way", ["text", "mappings"])
def test_a_job_sees_what_an_earlier_one_wrote_with_a_statement(site, way):
    @job(bulk=10)
    def extend(order: Order, in_sql: bool):
        if not in_sql:
            order.note += "p"
        elif way == "mappings":
            db.session.bulk_update_mappings(Order, [{"id": order.id, "note": order.note + "s"}])
        else:
            db.session.execute(Order.__table__.update().values(note=Order.note + "s"))

    (order,) = orders(1)
    queue_all(site, (extend.bind(order, in_sql) for in_sql in (True, False, True, False)))
    assert (Thread(site).step(), notes()) == (["done"] * 4, ["spsp"])


def test_a_sql_expression_that_is_flushed_at_once_loses_no_earlier_change(site):
    @job(bulk=10)
    def extend(order: Order, in_sql: bool):
        order.note = Order.note + "s" if in_sql else order.note + "p"
        if in_sql:
            db.session.flush()

    (order,) = orders(1)
    queue_all(site, [extend.bind(order, False), extend.bind(order, True)])
    assert (Thread(site).work(), notes()) == (["done"] * 2, ["ps"])


@pytest.mark.parametrize("in_sql", [False, True])
def test_a_job_whose_model_an_earlier_one_deleted_does_not_run(site, in_sql):
    @job(bulk=10, delete_when_missing_models=True)
    def refund(order: Order):
        add_order(id=order.id + 100 + len(ran), note="refund")
        ran.append(order.id)
        if in_sql:
            db.session.execute(Order.__table__.delete().where(Order.id == order.id))
        else:
            db.session.delete(order)

    first, second = orders(2)
    queue_all(site, map(refund.bind, [first, first, second]))
    assert (Thread(site).work(), notes()) == (["done", "done", "skipped"], ["refund"] * 2)


def test_a_job_that_empties_the_session_detaches_no_model_of_another(site):
    @job(bulk=10)
    def export(order: Order):
        order.note = "exported"
        db.session.flush()
        db.session.expunge_all()

    queue_all(site, map(export.bind, orders(3)))
    assert (Thread(site).step(), notes()) == (["done"] * 3, ["exported"] * 3)


@on("postgresql")
def test_jobs_that_each_lock_their_model_stay_in_one_group(site):
    @job(bulk=10)
    def extend(order: Order):
        db.session.refresh(order, with_for_update=True)
        order.note += "x"

    first, second = orders(2)
    queue_all(site, map(extend.bind, [first, second, first]))
    assert (Thread(site).step(), notes()) == (["done"] * 3, ["xx", "x"])


@on("postgresql", "mariadb")
def test_a_locking_read_gives_the_row_as_it_is_now(site):
    @job(bulk=10)
    def extend(order: Order, other_id: int):
        if not ran:  # Another process gets in between the group's query and the lock.
            with db.engine.begin() as connection:
                connection.execute(sa.update(Order).filter_by(id=other_id).values(note="theirs "))
        ran.append(order.id)
        locking = sa.select(Order).filter_by(id=other_id).with_for_update()
        db.session.scalars(locking).one().note += "ours"

    first, second = orders(2)
    queue_all(site, [extend.bind(first, second.id), extend.bind(second, first.id)])
    assert (Thread(site).step(), notes()) == (["done"] * 2, ["ours", "theirs ours"])


@pytest.mark.parametrize("count", [lambda cart: len(cart.items), lambda cart: cart.size])
def test_a_job_sees_the_rows_that_an_earlier_one_added(shop_site, count):
    @job(bulk=10)
    def add_item(cart: Cart):
        ran.append(count(cart))
        shop.session.add(Item(cart_id=cart.id))

    cart = shop.session.get(Cart, 1)
    assert work_on(shop_site, [add_item.bind(cart)] * 3) == ["done"] * 3
    assert ran == [0, 1, 2]


def test_a_job_follows_a_foreign_key_that_an_earlier_one_changed(shop_site):
    @job(bulk=10)
    def move(item: Item):
        ran.append(item.cart.id)
        item.cart_id = 2

    shop.session.add(item := Item(cart_id=1))
    assert (work_on(shop_site, [move.bind(item)] * 2), ran) == (["done"] * 2, [1, 2])


def test_a_job_does_not_get_an_orphan_that_an_earlier_one_left(shop_site):
    @job(bulk=10, delete_when_missing_models=True)
    def take_out(item: Item):
        item.cart.total -= 1
        item.cart.items.clear()

    shop.session.add(item := Item(cart_id=1))
    assert work_on(shop_site, [take_out.bind(item)] * 2) == ["done", "returned"]
    assert Thread(shop_site).work() == ["skipped"]
    assert column(Cart.total) == [-1, 0]


def test_a_job_sees_what_a_flush_listener_wrote_for_an_earlier_one(shop_site):
    def count_item(mapper, connection, item):
        connection.execute(sa.update(Cart).filter_by(id=item.cart_id).values(total=Cart.total + 1))

    @job(bulk=10)
    def add_item(cart: Cart):
        if cart.total < 2:
            shop.session.add(Item(cart_id=cart.id))

    sa.event.listen(Item, "after_insert", count_item)
    try:
        assert work_on(shop_site, [add_item.bind(shop.session.get(Cart, 1))] * 3) == ["done"] * 3
    finally:
        sa.event.remove(Item, "after_insert", count_item)
    assert column(Cart.total) == [2, 0]


def test_jobs_that_read_nothing_of_each_other_share_one_flush(shop_site):
    @job(bulk=10)
    def add_item(cart: Cart):
        cart.total += int(Decimal("1.5") * 2)
        shop.session.add(Item(cart=cart))
        ran.append(len(shop.session.new))

    cart = shop.session.get(Cart, 1)
    assert (work_on(shop_site, [add_item.bind(cart)] * 3), ran) == (["done"] * 3, [1, 2, 3])
    assert (column(Cart.total), column(Item.cart_id)) == ([9, 0], [1, 1, 1])


# What surrounds it


def test_each_job_has_a_g_of_its_own_which_is_torn_down(site):
    @site.app.teardown_appcontext
    def close_client(error):
        if client := g.pop("client", None):
            ran.append(f"closed {client}")

    @job(bulk=10)
    def call(name: str):
        ran.append(g.setdefault("client", name))

    queue_all(site, map(call.bind, "ab"))
    assert (Thread(site).step(), ran) == (["done"] * 2, ["a", "closed a", "b", "closed b"])


@pytest.mark.parametrize("way", ["carried", "g", "context variable"])
def test_a_jobs_rows_are_written_with_its_own_values(shop_site, way):
    @job(bulk=10)
    def add_item(name: str | None):
        if name and way == "g":
            g.author = name
        elif name and way == "context variable":
            author.set(name)
        shop.session.add(Item(cart_id=1))

    if way == "carried":
        shop_site.queue.carry("author", splits_groups=False)
    for g.author in (None, "ann", None, "bob"):
        add_item.dispatch(g.author)
    assert Thread(shop_site).work() == ["done"] * 4
    assert sorted(column(Item.added_by)) == ["", "", "ann", "bob"]


def test_a_span_is_no_value_of_the_jobs_own(site):
    @job(bulk=10)
    def extend(order: Order, flushes: bool):
        order.note += "x"
        ran.append(len(db.session.dirty))
        if flushes:
            db.session.flush()

    site.queue.trace(provider := TracerProvider())
    with provider.get_tracer("test").start_as_current_span("view"):
        queue_all(site, map(extend.bind, orders(3), [False, False, True]))
    assert (Thread(site).step(), ran) == (["done"] * 3, [1, 2, 3])


def test_what_is_dispatched_after_the_commit_is_not_lost(site):
    class Appended(Event):
        pass

    @site.queue.listen
    class FollowUp(Listener):
        after_commit = True

        def handle(self, event: Appended):
            Say("listener").dispatch()

    class Announce(Append):
        def handle(self):
            self.order.note += "x"
            Appended().dispatch()

    def on_signal(app, job, **details):
        if job.name.endswith("Announce"):
            Say("signal").dispatch()

    rows = orders(3)
    queue_all(site, map(Announce, rows))
    db.session.delete(rows[0])
    db.session.commit()
    with signals.job_succeeded.connected_to(on_signal), signals.job_failed.connected_to(on_signal):
        Thread(site).work()
    assert (ran.count("listener"), ran.count("signal")) == (2, 3)


def test_a_dispatch_from_an_app_context_of_the_jobs_own_is_not_lost(site):
    @job(bulk=10)
    def relay(word: str):
        with current_app.app_context():
            Say(word).dispatch()

    queue_all(site, map(relay.bind, "ab"))
    Thread(site).work()
    assert ran == ["a", "b"]


def test_a_signal_is_sent_with_its_own_job_and_carried_values(site):
    def on_success(app, job):
        ran.append((current_job().number, g.request_id))

    site.queue.carry("request_id", splits_groups=False)
    for g.request_id in (1, 2):
        Send(g.request_id).dispatch()
    with signals.job_succeeded.connected_to(on_success):
        Thread(site).work()
    assert ran == [[1, 2], (1, 1), (2, 2)]


@pytest.mark.parametrize("in_sql", [False, True])
def test_a_commit_that_fails_in_one_database_repeats_no_write_in_another(shop_site, in_sql):
    @job(bulk=10, backoff=0)
    def write(to_audit: bool):
        model = Audit if to_audit else Cart
        if in_sql:
            shop.session.execute(
                sa.insert(model), {"version": 1} if model is Cart else {"id": None}
            )
        else:
            shop.session.add(model())

    def break_the_second_commit(connection):
        if connection.info.pop("has_written", False):
            ran.append("commit")
            if len(ran) == 2:
                connection.connection.rollback()
                raise RuntimeError("The disk is full.")

    def note_write(connection, cursor, statement, *_):
        if statement.startswith(("INSERT INTO cart", "INSERT INTO audit")):
            connection.info["has_written"] = True

    for engine in shop.engines.values():
        sa.event.listen(engine, "before_cursor_execute", note_write)
        sa.event.listen(engine, "commit", break_the_second_commit)
    work_on(shop_site, map(write.bind, [False, True]))
    Thread(shop_site).work()
    assert (len(column(Cart.id)), len(column(Audit.id))) == (3, 1)


@on_each_database
def test_a_commit_whose_answer_is_lost_is_not_repeated(site):
    def commit_and_break(connection):
        connection.connection.commit()
        raise sa.exc.OperationalError(None, None, OSError(), connection_invalidated=True)

    queue_all(site, map(Append, orders(3)))
    thread = Thread(site)
    jobs = thread.claim(1)
    sa.event.listen(db.engine, "commit", commit_and_break)
    ended = thread.run(jobs)
    sa.event.remove(db.engine, "commit", commit_and_break)
    settle(site.driver, ended)
    assert (thread.work(), notes(), len(ran)) == (["done"] * 3, ["x"] * 3, 3)


def test_an_inner_job_that_raises_leaves_no_writes(site):
    class Inner(Job):
        def handle(self):
            add_order(note="half")
            raise KeyError

    @job(bulk=10)
    def outer(calls_inner: bool):
        if calls_inner:
            with suppress(KeyError):
                Inner().dispatch_sync()
        add_order(note="whole")

    queue_all(site, map(outer.bind, [False, True]))
    assert (Thread(site).work(), notes()) == (["done"] * 2, ["whole"] * 2)


def test_encrypted_listeners_run_in_groups_and_log_no_argument(site, caplog):
    class Typed(Event):
        text: str

    @site.queue.listen(queued=True, bulk=10, encrypted=True, tries=1)
    def save(event: Typed):
        add_order(note=str(int(event.text)))

    caplog.set_level("DEBUG", "flask_queueing")
    for text in ("1", "2", "hunter2"):
        Typed(text).dispatch()
    assert (sorted(Thread(site).work()), notes()) == (["done", "done", "failed"], ["1", "2"])
    assert "is split" in caplog.text
    assert "hunter2" not in caplog.text


# Which jobs it runs with


def test_a_group_takes_no_job_past_one_of_a_higher_priority(site):
    queue_all(site, [Send(1).using(priority=9), Say("urgent").using(priority=5), Send(2), Send(3)])
    Thread(site).work()
    assert ran == [[1], "urgent", [2, 3]]


def test_jobs_that_all_carry_different_values_are_not_each_compared_with_all(site, monkeypatch):
    class Wide(Say):
        bulk = 300

    def values_to_share(*arguments):
        looks.append(1)
        return real(*arguments)

    looks, real = [], grouping.values_to_share
    monkeypatch.setattr(grouping, "values_to_share", values_to_share)
    site.queue.carry("tenant")
    site.queue.dispatch_many(Wide() for g.tenant in range(300))
    assert Thread(site).step() == ["done"] * 300
    assert len(looks) < 300 * 60


def test_a_group_needs_no_database():
    class Count(Job):
        bulk = 10

        def handle(self):
            ran.append(g.setdefault("count", len(ran)))

    site = Site({"QUEUE_CONNECTION": "sync"}, None)
    ran.clear()
    with site.app.app_context(), site.queue.fake() as fake:
        site.queue.dispatch_many([Count(), Count()])
        assert (fake.drain(), ran) == (2, [0, 1])
