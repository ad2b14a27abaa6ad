"""A key goes by its identity or its value, or is refused."""

import enum
import hashlib
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import pytest
from werkzeug.local import LocalProxy

from flask_queueing import once
from flask_queueing.errors import DispatchError
from flask_queueing.middleware import RateLimited
from flask_queueing.support.ids import digest
from tests.support.site import Order, Say, Solo, add_order, db, everywhere, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: object


@dataclass
class Account:
    bank: object
    number: int = field(default=0, repr=False)
    note: str = field(default="", compare=False)


class Keyed(Say):
    def unique_id(self):
        return self.word


def keyed_by(key):
    class Fixed(Say):
        def unique_id(self):
            return key

    return Fixed()


def test_plain_keys_keep_the_digest_that_stores_hold():
    plain = ["a\0b", "س\udc80", 42, 1.5, True, None, b"x", UUID(int=5), Decimal("1.10"), Colour.RED]
    plain += [date(2027, 1, 2), datetime(2027, 1, 2, tzinfo=UTC), Point(1), Say]
    for key in [*plain, tuple(plain), plain, (), (1,), ((1, "a"), 2), {"a": 1}]:
        for parts in [(key,), ("shop.jobs:Send", key), (key, 60.0)]:
            text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
            assert digest(*parts) == hashlib.blake2b(text, digest_size=16).hexdigest(), parts


def test_equal_keys_agree_and_others_differ(site, monkeypatch):
    monkeypatch.setattr(Order, "__repr__", lambda self: "<Order>")
    one, two = saved_order(id=1), saved_order(id=2)
    db.session.expunge(one)
    again = db.session.get(Order, 1)
    groups = [
        [one, again, LocalProxy(lambda: one)],
        [two],
        [1],
        [(one, "a"), (again, "a")],
        [(two, "a")],
        [{0, 8}, {8, 0}, frozenset([8, 0])],
        [{"a": 1, "b": one}, {"b": again, "a": 1}],
        [Account(one, 1, "a note"), Account(again, 1)],
        [Account(one, 2)],
    ]
    digests = [set(map(digest, group)) for group in groups]
    assert [len(group) for group in digests] == [1] * len(groups)
    assert len(set.union(*digests)) == len(groups)
    assert digest("a\0b", "c") != digest("a", "b\0c")


def test_any_other_key_is_refused(site):
    for key, reason in [(object(), "cannot be a key"), (Order(), r"Call db\.session\.add")]:
        with pytest.raises(DispatchError, match=rf"Fixed\.unique_id\(\) is wrong: .*{reason}"):
            keyed_by((1, key)).dispatch()
        with pytest.raises(ValueError, match=reason):
            once(key)

    class Limited(Say):
        tries = 1

        def middleware(self):
            return [RateLimited(object(), "1/s")]

    handle = Limited().dispatch()
    assert (site.work(), ran) == (["failed"], [])
    assert "cannot be a key" in site.queue.find(handle.id).error


@everywhere
def test_a_new_model_is_a_key_before_its_flush(site):
    one, two, three = add_order(), add_order(), add_order()
    handles = [Keyed(order).dispatch() for order in (one, two, one)]
    outside_the_arguments = keyed_by(three)
    handles.append(outside_the_arguments.dispatch())
    assert three.id is None
    db.session.commit()
    handles += [Keyed(two).dispatch(), outside_the_arguments.dispatch()]
    states = ["queued", "queued", "duplicate", "queued", "duplicate", "duplicate"]
    assert [handle.state for handle in handles] == states
    four = add_order()
    assert [once(four), once(one), once(four)] == [True, True, False]


def test_equal_arguments_are_the_same_unique_job(site):
    orders = {add_order() for _ in range(8)}
    Solo(orders).dispatch()
    Solo({1: "a", 2: "b"}).dispatch()
    db.session.commit()
    assert Solo(orders).dispatch().state == "duplicate"
    assert Solo({2: "b", 1: "a"}).dispatch().state == "duplicate"
