"""Models among a job's arguments: deleted ones, changed ones, and many at once."""

import enum
from contextlib import contextmanager
from dataclasses import dataclass, make_dataclass

import pytest
import sqlalchemy as sa
from flask import g
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, with_loader_criteria

from flask_queueing import Chain, Event, Job, Listener, QueuedListener
from flask_queueing.app.drafts import draft
from flask_queueing.errors import DispatchError
from tests.support.site import Order, Say, Ship, add_order, db, on_each_database, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Other(DeclarativeBase):
    """Not the app's `db.Model`."""


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Seat(Other):
    __tablename__ = "seats"
    number: Mapped[int] = mapped_column(primary_key=True)
    side: Mapped[Side] = mapped_column(sa.Enum(Side, native_enum=False), primary_key=True)


class Person(Other):
    __tablename__ = "people"
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "person"}
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(sa.String(10))


class Lead(Person):
    __mapper_args__ = {"polymorphic_identity": "lead"}


class Customer(Person):
    __tablename__ = "customers"
    __mapper_args__ = {"polymorphic_identity": "customer"}
    id: Mapped[int] = mapped_column(sa.ForeignKey("people.id"), primary_key=True)


@dataclass
class Box:
    content: object


class Look(Job):
    """Notes the class and the key of each model."""

    models: list
    box: Box | None = None

    def handle(self):
        models = [*self.models, *(self.box.content if self.box else [])]
        ran.extend((type(model), sa.inspect(model).identity) for model in models)


@pytest.fixture
def other_tables(site):
    Other.metadata.create_all(db.engine)
    yield
    db.session.rollback()
    Other.metadata.drop_all(db.engine)


@contextmanager
def listening(target, name, function):
    sa.event.listen(target, name, function)
    try:
        yield
    finally:
        sa.event.remove(target, name, function)


def save(*models):
    db.session.add_all(models)
    db.session.commit()
    return list(models)


@pytest.mark.parametrize("then", [None, "flush", "commit"])
def test_a_deleted_model_is_refused_wherever_it_is(site, then):
    class Removed(Event):
        order: Order

    class InCaller(Listener):
        def handle(self, event: Removed):
            ran.append(event.order)

    class OnWorker(QueuedListener):
        def handle(self, event: Removed): ...

    db.session.delete(order := saved_order())
    if then:
        getattr(db.session, then)()
    for item in (
        Ship(order),
        Look([], Box([order])),
        Chain(Say(), Say({1: order})),
        Removed(order),
    ):
        with pytest.raises(DispatchError, match="its Order has been deleted"):
            item.dispatch()
    assert ran == [order]
    db.session.commit()
    assert site.counts() == {}


def test_a_delete_that_was_rolled_back_is_no_obstacle(site):
    db.session.delete(order := saved_order(id=1))
    db.session.flush()
    db.session.rollback()
    Ship(order).dispatch()
    db.session.commit()
    assert (site.work(), ran) == (["done"], [1])


def test_a_draft_notices_a_delete_that_follows_it(site):
    drafted = draft(site.runtime, Chain(Ship(order := saved_order())))
    assert not drafted.check_deleted()
    db.session.delete(order)
    for step in (drafted.check_deleted, drafted.build):
        with pytest.raises(DispatchError, match="Ship cannot be queued: its Order has been"):
            step()


def test_where_a_model_may_be_missing_its_key_never_finds_the_next_row(site):
    class Optional(Ship):
        delete_when_missing_models = True

    class Carried(Job):
        def handle(self):
            ran.append(g.order)

    site.queue.carry("order")
    g.order = saved_order(id=1)
    db.session.delete(g.order)
    Optional(g.order).dispatch()
    Carried().dispatch()
    db.session.commit()
    saved_order(id=1)
    assert (site.work(), ran) == (["skipped", "done"], [None])


@on_each_database
def test_models_are_loaded_with_a_query_for_each_class_and_chunk(site, other_tables):
    orders = [Order(id=number) for number in range(600, 0, -1)]
    seats = [Seat(number=number, side=side) for number in range(1, 4) for side in Side]
    save(*orders, *seats)
    models = [seats[3], *orders, orders[0], *seats[:2]]
    Look(models[:300], Box(models[300:])).dispatch()
    (job,) = site.claim()
    statements = []
    with listening(db.engine, "before_cursor_execute", lambda *args: statements.append(args[2])):
        site.attempt(job)
    assert ran == [(type(model), sa.inspect(model).identity) for model in models]
    assert len([text for text in statements if "seats" in text or "note" in text]) == 3


def test_one_missing_model_among_many_fails_the_job(site):
    orders = [saved_order(), saved_order()]
    handle = Look(orders).dispatch()
    db.session.delete(orders[1])
    db.session.commit()
    assert site.work() == ["failed"]
    assert "Order no longer exists" in site.queue.find(handle.id).error


def test_a_key_that_only_the_database_takes_for_equal_is_found(site):
    Look([add_order(id="5"), add_order(id="6")]).dispatch()
    db.session.commit()
    site.work()
    assert ran == [(Order, (5,)), (Order, (6,))]


@on_each_database
@pytest.mark.parametrize(("was", "becomes"), [(Lead, Person), (Customer, Lead)])
def test_a_row_that_has_changed_its_class_is_loaded_by_its_key(site, other_tables, was, becomes):
    people = save(was(id=1), was(id=2))
    Look(people[:1]).dispatch()
    Look(people).dispatch()
    db.session.execute(
        sa.text(f"UPDATE people SET kind = '{becomes.__name__.lower()}' WHERE id = 1")
    )
    db.session.commit()
    site.work()
    assert ran == [(becomes, (1,)), (becomes, (1,)), (was, (2,))]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("filtered", [Person, Lead])
def test_the_apps_filter_applies_and_is_named_as_a_cause(site, other_tables, filtered, count):
    def hide_the_first(state):
        if state.is_select:
            criteria = with_loader_criteria(filtered, filtered.id != 1, include_aliases=True)
            state.statement = state.statement.options(criteria)

    handle = Look(save(Lead(id=1), Lead(id=2))[:count]).dispatch()
    with listening(Session, "do_orm_execute", hide_the_first):
        assert site.work() == ["failed"]
    assert "one of the app's query filters" in site.queue.find(handle.id).error


def test_a_model_from_a_database_that_the_job_would_not_read_is_refused(site):
    Other.metadata.create_all(elsewhere := sa.create_engine("sqlite://"))
    with Session(elsewhere) as session:
        session.add(person := Person(id=1))
        session.commit()
        with pytest.raises(DispatchError, match="the Person is from another database"):
            Say(person).dispatch()
    elsewhere.dispose()


def test_of_two_classes_with_one_name_only_one_can_be_sent(site):
    first, second = make_dataclass("Twin", []), make_dataclass("Twin", [])

    class Send(Job):
        twin: first | second

        def handle(self):
            return type(self.twin)

    assert Send(first()).dispatch_sync() is first
    with pytest.raises(DispatchError, match="two classes are called"):
        Send(second()).dispatch()
