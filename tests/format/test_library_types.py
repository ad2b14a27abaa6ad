"""Arguments whose classes come from other libraries, or that the app has registered."""

import json
from collections import Counter, OrderedDict, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from typing import Any, Generic, TypeVar

import pydantic
import pytest
import sqlalchemy as sa
from babel.support import LazyProxy
from flask import g, request
from flask_babel import Babel, lazy_gettext
from markupsafe import Markup
from msgspec import Raw
from sqlalchemy.ext.associationproxy import association_proxy
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import Mapped, attribute_keyed_dict, mapped_column, relationship
from werkzeug.datastructures import Headers, ImmutableDict, ImmutableMultiDict, MultiDict

from flask_queueing import Event, Job, QueuedListener, register_type, step
from flask_queueing.errors import DefinitionError, DispatchError
from flask_queueing.format.payload import Payload
from flask_queueing.jobs.spec import spec_of
from flask_queueing.support.ids import digest
from tests.support.payloads import new_job
from tests.support.site import Order, Say, Site, db, everywhere, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]

T = TypeVar("T")


class Line(pydantic.BaseModel):
    cents: int = pydantic.Field(alias="euros")
    tags: set[str] = set()

    @pydantic.field_validator("cents")
    @classmethod
    def to_cents(cls, euros):
        return euros * 100


class GiftLine(Line):
    card: str = pydantic.Field("", exclude=True)


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Form(pydantic.BaseModel, extra="allow", arbitrary_types_allowed=True):
    page: Page[Line] | None = None
    ids: pydantic.RootModel[list[int]] | None = None
    site: pydantic.HttpUrl | None = None
    hosts: set[IPv4Address] = set()
    password: pydantic.SecretStr | None = None
    order: Order | None = None
    anything: Any = None
    _seen: int = 0


class Money:
    def __init__(self, amount, currency):
        self.amount, self.currency = amount, currency

    def __eq__(self, other):
        return vars(self) == vars(other)


register_type(Money, lambda money: (money.amount, money.currency), lambda pair: Money(*pair))


class Echo(Job):
    value: Form | Line

    keep_for = 60

    def handle(self) -> Form:
        ran.append(self.value)
        return self.value


class OnlyOne(Echo):
    unique = True


class Filed(Event):
    form: Form


def full_form():
    form = Form(
        page=Page[Line](items=[Line(euros=2, tags={"a", "b"}), GiftLine(euros=1, card="Hi")]),
        ids=[1, 2],
        site="https://example.com/a",
        hosts={"10.0.0.1", "10.0.0.2"},
        anything=(Decimal("1.10"), datetime(2027, 1, 2, tzinfo=UTC), Markup("<b>")),
        unknown={"$": 1},
    )
    form._seen = 3
    return form


@everywhere
def test_values_arrive_equal_and_with_their_types(site):
    values = [
        Markup("<b>"),
        OrderedDict(b=1, a=2),
        defaultdict(list, {1: [Markup("x")]}),
        Counter("hello"),
        MultiDict([("a", 1), ("a", 2)]),
        ImmutableMultiDict([("a", "1"), ("a", "2")]),
        ImmutableDict(a=1),
        Headers([("Via", "a"), ("Via", "b")]),
        full_form(),
    ]
    handles = [Echo(value).dispatch() for value in values]
    site.work()
    for arrived in ran, [site.queue.find(handle.id).result for handle in handles]:
        assert arrived == values
        assert list(map(type, arrived)) == list(map(type, values))
    assert list(ran[1]) == ["b", "a"] and ran[2]["new"] == []
    assert ran[-1].model_fields_set == values[-1].model_fields_set
    assert [line.cents for line in ran[-1].page.items] == [200, 100]
    assert list(map(type, ran[-1].anything)) == [Decimal, datetime, Markup]


def test_the_parts_of_a_request_outlive_it(site):
    with site.app.test_request_context("/?a=1&a=2", method="POST", data={"a": "3"}):
        Say([request.args, request.form, request.values, request.headers]).dispatch()
    site.work()
    ((*parts, headers),) = ran
    assert [part.getlist("a") for part in parts] == [["1", "2"], ["3"], ["1", "2", "3"]]
    assert headers["host"] == "localhost"


def test_a_lazy_translation_is_translated_at_dispatch(site):
    Babel(site.app)
    Say([lazy_gettext("Hi %(name)s", name="Ann"), LazyProxy(lambda: "Bye")]).dispatch()
    (job,) = site.claim()
    site.finish(job)
    assert job.read_payload().format == 1
    assert [(type(each), each) for each in ran[0]] == [(str, "Hi Ann"), (str, "Bye")]


def test_a_relationship_arrives_as_a_plain_collection(request):
    own = type(db)()

    class Item(own.Model):
        name: Mapped[str] = mapped_column(primary_key=True)
        cart_id: Mapped[int] = mapped_column(sa.ForeignKey("cart.id"))

    class Cart(own.Model):
        id: Mapped[int] = mapped_column(primary_key=True)
        notes = mapped_column(MutableDict.as_mutable(sa.JSON))
        items = relationship(Item)
        as_set = relationship(Item, collection_class=set, viewonly=True)
        by_name = relationship(Item, collection_class=attribute_keyed_dict("name"), viewonly=True)
        names = association_proxy("items", "name")

    site = Site({"SQLALCHEMY_DATABASE_URI": "sqlite://"}, own)
    request.addfinalizer(site.close)
    ran.clear()
    with site.app.app_context():
        own.create_all()
        own.session.add(cart := Cart(items=[pen := Item(name="pen")], notes={"a": 1}))
        own.session.commit()
        Say([cart.items, cart.as_set, cart.by_name, cart.names, cart.notes]).dispatch_sync()
    assert ran == [[[pen], {pen}, {"pen": pen}, ["pen"], {"a": 1}]]
    assert list(map(type, ran[0])) == [list, set, dict, list, dict]


def test_a_model_inside_a_pydantic_model_travels_as_its_key(site):
    handle = Echo(Form(order=saved_order(id=7), site="https://a.example")).dispatch()
    shown = json.loads(site.queue.find(handle.id).arguments)["value"]
    assert (shown["order"], shown["site"]) == ("Order:7", "https://a.example/")
    assert site.work() == ["done"]


def test_events_and_steps_take_them_too(site):
    class Archive(QueuedListener):
        def handle(self, event: Filed):
            kept = step.run("read", lambda: [event.form, Money(1, "EUR")])
            step.sleep("rest", 60)
            ran.append(kept)

    Filed(full_form()).dispatch()
    site.hurry()
    assert ran == [[full_form(), Money(1, "EUR")]]


def test_only_a_new_kind_of_value_keeps_a_job_from_old_workers(site):
    site.queue.carry("price")
    for value in Markup(), Counter(), Form(), Money(1, "EUR"), (1, 2):
        Echo(value).dispatch()
    g.price = Money(1, "EUR")
    Say().dispatch()
    assert [job.read_payload().format for job in site.claim(10)] == [2, 2, 2, 2, 1, 2]


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        (Counter(a=1, b=2, c=0), {"b": 2, "a": 1}, Counter(a=1)),
        (defaultdict(int, {1: 1, 2: 2}), {2: 2, 1: 1}, defaultdict(int)),
        (OrderedDict(a=1, b=2), OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
        (MultiDict({"a": [1, 2], "b": 1}), ImmutableMultiDict({"b": 1, "a": [1, 2]}), MultiDict()),
        (Markup("a"), "a", Markup("b")),
        (Form(a=1, b={"x": 1, "y": 2}), Form(b={"y": 2, "x": 1}, a=1, site=None), Form(a=2)),
        (Money(1, "EUR"), Money(1, "EUR"), Money(1, "USD")),
    ],
)
def test_equal_values_make_the_same_unique_job(site, one, same, other):
    states = [OnlyOne(value).dispatch().state for value in (one, same, other)]
    assert states == ["queued", "duplicate", "queued"]


def test_they_can_be_keys():
    assert digest(Form(a=1, b=2)) == digest(Form(b=2, a=1)) != digest(Form(a=1))
    assert digest(Money(1, "EUR")) == digest(Money(1, "EUR")) != digest(Money(2, "EUR"))
    assert digest(MultiDict({"a": [1, 2]})) != digest(MultiDict({"a": [1, 3]}))


def test_what_would_change_on_the_way_is_refused(site):
    for value, reason in [
        (Form(password="swordfish"), r"Form\.password .*SecretStr would not arrive"),
        (Form(anything=Fraction(1, 3)), r"Form\.anything .*register_type"),
        (defaultdict(lambda: 0), "default_factory"),
    ]:
        with pytest.raises(DispatchError, match=reason):
            Echo(value).dispatch()


def test_msgspec_converts_a_registered_type_that_has_no_functions(site):
    attrs = pytest.importorskip("attrs")
    point = attrs.make_class("Point", {"x": attrs.field(type=int)})
    point.__annotations__ = {"x": int}
    register_type(point)
    assert Echo(point(1)).dispatch_sync() == point(1)
    with pytest.raises(DispatchError, match="msgspec cannot rebuild this Point"):
        Echo(point("one")).dispatch()


def test_a_wrong_registration_is_refused():
    for arguments in (str, str, str), (Fraction(1), str, str), (Fraction, str):
        with pytest.raises(DefinitionError, match="register_type"):
            register_type(*arguments)


def test_a_payload_from_other_code_gets_defaults_or_waits_for_that_code(site):
    line = f"{__name__}:Line"
    for value in [
        ["pydantic", [line, {"cents": 5}, {}, {}]],
        ["pydantic", [line, {}, {}, {}]],
        ["pydantic", [line, {"cents": 5, "newer": 1}, {}, {}]],
        ["registered", ["other:Class", 1]],
        ["unheard of", 1],
    ]:
        args = json.dumps({"value": {"$": value}})
        site.driver.push([new_job(Payload(1, spec_of(Echo).name, Raw(args), typed=True))])
    assert site.work() == ["done"] + ["waiting"] * 4
    assert dict(ran[0]) == {"cents": 5, "tags": set()}
