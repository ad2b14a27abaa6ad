import functools

import pytest

from flask_queueing import Event, Listener, QueuedListener
from flask_queueing.errors import DefinitionError, DispatchError
from flask_queueing.middleware import Skip
from tests.support.site import Order, Say, add_order, db, everywhere, notes, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Placed(Event):
    order: Order
    channel: str = "web"


class Confirm(QueuedListener):
    queue = "mail"
    tries = 2
    delay = 600

    def should_queue(self, event):
        return event.channel != "import"

    def middleware(self, event):
        return [Skip(event.channel == "phone")]

    def handle(self, event: Placed):
        raise ConnectionError

    def failed(self, event, error):
        event.order.note = type(error).__name__


class Award(QueuedListener):
    async def handle(self, event: "Placed"):
        ran.append((type(event), event.order.id, self.attempt))


class Rushed(Placed):
    pass


class Paid(Event):
    order: Order


class Stamp(Listener):
    after_commit = True

    def handle(self, event: Paid):
        event.order.note = "stamped"
        Say("from the listener").dispatch()


class Ping(Event):
    pass


class Pong(Event):
    pass


class Base(Listener, abstract=True):
    def handle(self, event: "Ping | Pong"):
        ran.append(type(self).__name__)


class Second(Base):
    pass


class Third(Base):
    pass


class First(Base):
    order = -1


@everywhere
def test_each_queued_listener_is_a_job_of_its_own(site):
    Rushed(add_order(id=9)).dispatch()
    db.session.commit()
    assert site.driver.counts() == {"mail": {"delayed": 1}, "default": {"queued": 1}}
    assert site.hurry() == ["done", "retry", "failed"]
    assert (ran, notes()) == ([(Rushed, 9, 1)], ["ConnectionError"])


def test_a_listeners_hooks_get_the_event(site):
    Placed(saved_order(), "import").dispatch()
    assert site.hurry() == ["done"]
    Placed(saved_order(), "phone").dispatch()
    assert site.hurry() == ["done", "skipped"]


def test_an_event_that_a_worker_could_not_read_is_refused_by_field(site):
    with pytest.raises(DispatchError, match=r"Placed\.channel cannot be queued"):
        Placed(saved_order(), object()).dispatch()


def test_listeners_run_in_the_caller_by_order_and_then_by_definition(site):
    @site.queue.listen
    async def function(event: Pong):
        ran.append("function")

    Ping().dispatch(), Pong().dispatch()
    assert ran == ["First", "Second", "Third"] * 2 + ["function"]


def test_a_listeners_error_reaches_the_caller(site):
    @site.queue.listen
    def veto(event: Ping):
        raise PermissionError

    with pytest.raises(PermissionError):
        Ping().dispatch()


@everywhere
def test_a_listener_can_wait_for_the_commit_and_has_a_commit_of_its_own(site):
    Paid(add_order()).dispatch()
    db.session.rollback()
    with db.session.begin():
        Paid(order := add_order()).dispatch()
        assert order.note is None
    assert notes() == ["stamped"]
    Paid(saved_order()).dispatch()
    assert (notes(), site.counts()) == (["stamped"] * 2, {"queued": 2})


def test_an_error_after_the_commit_is_logged_and_stops_no_other_listener(site, caplog):
    order = add_order()
    Paid(None).dispatch(), Paid(order).dispatch()
    db.session.commit()
    assert notes() == ["stamped"]
    assert "The listener Stamp raised after the commit" in caplog.text


def test_a_listener_registered_twice_runs_once(site):
    site.queue.listen(Second)
    for _ in ("an app factory", "run again"):

        @site.queue.listen
        def function(event: Ping):
            ran.append("function")

    Ping().dispatch()
    assert ran == ["First", "Second", "Third", "function"]


def test_different_functions_with_one_name_or_one_decorator_all_run(site):
    class Quiet(Event):
        pass

    def decorated(function):
        return functools.wraps(function)(lambda event: function(event))

    @site.queue.listen
    @decorated
    def _(event: Quiet):
        ran.append(1)

    @site.queue.listen
    @decorated
    def _(event: Quiet):
        ran.append(2)

    Quiet().dispatch()
    assert ran == [1, 2]


def test_a_wrong_listener_or_event_is_an_error_at_definition(site):
    def bare(self, event): ...
    def other(self, event: Ping | None): ...
    def good(self, event: Ping): ...

    for base, attributes, message in [
        (Listener, {}, "no handle"),
        (QueuedListener, {}, "no handle"),
        (Listener, {"handle": bare}, r"test_events\.py:\d+: .* names no event"),
        (QueuedListener, {"handle": other}, "NoneType.* is not an Event"),
        (Listener, {"handle": good, "tries": 3}, "Derive it from QueuedListener"),
        (Listener, {"handle": good, "should_queue": good}, "Derive it from QueuedListener"),
        (QueuedListener, {"handle": good, "tries": 0}, "tries is wrong"),
        (QueuedListener, {"handle": good, "failed": good}, r"failed\(self, event, error\)"),
        (Event, {"__annotations__": {"dispatch": int}}, "Rename it"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            type("Wrong", (base,), attributes)
    for listener, message in [(lambda event: None, "names no event"), (Say, "not a Listener")]:
        with pytest.raises(DefinitionError, match=message):
            site.queue.listen(listener)
