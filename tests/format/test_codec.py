"""`handle` gets equal values of the same types, or dispatch refuses and names the field."""

import dataclasses
import enum
import json
from collections import UserDict
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple, NewType
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy.orm import Mapped, mapped_column
from werkzeug.local import LocalProxy

from flask_queueing import Job
from flask_queueing.errors import DispatchError
from flask_queueing.format.payload import Payload
from flask_queueing.jobs.spec import spec_of
from tests.support.payloads import new_job
from tests.support.site import Order, Say, Ship, Site, db, everywhere, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Colour(enum.StrEnum):
    RED = "red"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: object


class Box(msgspec.Struct):
    inside: "Point | None"


@dataclasses.dataclass(frozen=True)
class Parcel:
    content: object


@dataclasses.dataclass(frozen=True)
class Gift(Parcel):
    pass


@dataclasses.dataclass
class Stranger:
    pass


Wrapped = NewType("Wrapped", Parcel)


class Carry(Job):
    class Size(enum.Enum):
        BIG = (1, 2)

    value: "Literal[Colour.RED] | list[Right] | Box | Wrapped | Size | object"

    def handle(self):
        return self.value


def shape(value):
    """Equal for two values only if their types, signs and zones are equal all the way down."""
    if isinstance(value, dict):
        return type(value), [(shape(key), shape(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [shape(item) for item in value]
    return (type(value), shape(value.content)) if isinstance(value, Parcel) else repr(value)


zones = st.sampled_from([None, UTC, timezone(timedelta(hours=3.5)), ZoneInfo("Europe/Berlin")])
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary()),
    *(st.uuids(), st.dates(), st.timedeltas(), st.decimals(allow_nan=False)),
    *(st.datetimes(timezones=zones), st.times(timezones=zones)),
    st.sampled_from(["$", Path("a/b"), Colour.RED, Right.READ | Right.WRITE, Carry.Size.BIG]),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.sets(scalars), st.frozensets(scalars)),
        *(st.dictionaries(scalars, inner), st.dictionaries(st.sampled_from("$ab"), inner)),
        *(st.builds(kind, inner) for kind in (Point, Parcel, Gift)),
    ),
    max_leaves=8,
)


def test_any_supported_value_arrives_as_it_was_sent(site):
    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=120,
        suppress_health_check=list(HealthCheck),
    )
    @given(values)
    def check(value):
        assert shape(Carry(value).dispatch_sync()) == shape(value)

    check()


@everywhere
def test_awkward_values_survive_every_store(site):
    value = [
        *("سارا\0🙂", 2**64, -(2**63), 10**400, -0.0, 1e22, float("inf"), float("nan"), b"\xff"),
        *(Decimal("1.10"), {"$": ["model", "x"]}, {1: "a", "1": "b"}, [], {}, ()),
        datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
    ]
    Say(value).dispatch()
    site.work()
    assert shape(ran) == shape([value])


def test_a_struct_arrives_as_a_struct(site):
    assert repr(Carry(Box(Point(1))).dispatch_sync()) == "Box(inside=Point(x=1))"


def test_what_would_not_arrive_intact_is_refused_by_field(site):
    loop, noted = [], Parcel(1)
    loop.append(loop)
    vars(noted)["note"] = "not a field"
    for value, reason in [
        (object(), "would not arrive as it was sent"),
        ([{"a": print}], "builtin_function_or_method would not arrive"),
        (UserDict(), "UserDict would not arrive"),
        (iter([]), "list_iterator would not arrive"),
        (Order, "would not arrive"),
        (Stranger(), "no annotation names Stranger"),
        (noted, "Parcel.note is set on the instance"),
        ("\ud800", "lone surrogate"),
        (loop, "contains itself"),
        (Order(), "Call db.session.add"),
    ]:
        with pytest.raises(DispatchError, match=rf"^Carry\.value .*{reason}"):
            Carry(value).dispatch()
    assert site.counts() == {}


@everywhere
def test_a_model_travels_as_its_key_and_is_loaded_fresh(site):
    class Read(Job):
        orders: dict

        def handle(self):
            ran.extend(order.note for order in self.orders["all"])

    order = saved_order(id=42, note="private")
    job = site.queue.find(Read({"all": [order, LocalProxy(lambda: order)]}).dispatch().id)
    assert job.title.startswith("Read Order:42") and "private" not in job.arguments
    order.note = "changed"
    db.session.commit()
    site.work()
    assert ran == ["changed", "changed"]


def test_a_key_of_several_typed_columns_is_enough(request):
    own = type(db)()

    class Line(own.Model):
        colour: Mapped[Colour] = mapped_column(primary_key=True)
        day: Mapped[datetime] = mapped_column(primary_key=True)

    site = Site({"SQLALCHEMY_DATABASE_URI": "sqlite://"}, own)
    request.addfinalizer(site.close)
    ran.clear()
    with site.app.app_context():
        own.create_all()
        own.session.add(line := Line(colour=Colour.RED, day=datetime(2027, 1, 2)))
        Say(line).dispatch_sync()
    assert ran == [line]


def test_the_payload_limit_is_a_setting(make_site):
    make_site(QUEUE_MAX_PAYLOAD="100")
    assert Say("x" * 80).dispatch().state == "queued"
    with pytest.raises(DispatchError, match="the limit is 100"):
        Say("я" * 80).dispatch()


def test_a_payload_can_name_neither_a_callable_nor_a_class_of_its_choice(make_site):
    site = make_site(QUEUE_DEPLOY_GRACE=0)
    for name, value in [
        ("builtins:print", 1),
        (spec_of(Say).name, {"$": ["object", ["fractions:Fraction", {}]]}),
        (spec_of(Say).name, {"$": ["object", [f"{__name__}:Stranger", {}]]}),
        (spec_of(Say).name, {"$": ["decimal", "not a number"]}),
        (spec_of(Say).name, {"$": []}),
    ]:
        body = Payload(1, name, msgspec.Raw(json.dumps({"word": value})), typed=True)
        site.driver.push([new_job(body, "")])
    Ship(saved_order(id=1)).dispatch()
    assert (site.work(), ran) == (["failed"] * 5 + ["done"], [1])
    causes = [job.error.partition(":")[0] for job in site.jobs("failed")]
    assert sorted(causes) == ["UnknownJob"] * 3 + ["UnreadableJob"] * 2
