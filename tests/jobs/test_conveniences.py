"""Other ways to say the same thing: lists, enums, predicates, functions and methods."""

from enum import Enum, IntEnum

import pytest

from flask_queueing import Chain, Event, Job, QueuedListener
from flask_queueing.errors import DefinitionError, DispatchError, QueueError
from flask_queueing.middleware import FailOnException, Skip, ThrottlesExceptions
from tests.support.site import Boom, Say, Site, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Lane(Enum):
    MAIL = "mail"


class Speed(IntEnum):
    slow = 1


class Sold(Event):
    price: int


class Till:
    name = "till"


def test_a_chain_takes_its_steps_in_a_list(site):
    Chain([Say(1), Say(2)]).dispatch()
    site.work()
    Chain(Say(word) for word in (3, 4)).dispatch()
    site.work()
    assert ran == [1, 2, 3, 4]
    with pytest.raises(DispatchError, match="A list cannot be queued"):
        Chain([Say()], Say()).dispatch()


@everywhere
def test_queues_go_by_any_enum_and_have_a_size(site):
    class Mail(Say):
        queue = Lane.MAIL

    Boom().dispatch()
    site.work()
    Mail().dispatch()
    Say().dispatch(queue=Lane.MAIL, delay=60)
    Say().using(queue=Speed.slow).dispatch()
    site.claim()
    size = site.queue.size
    assert [size(), size(Lane.MAIL), size("slow"), size("default"), size("none")] == [3, 2, 1, 0, 0]
    assert [size("mail", state="delayed"), size(state="failed")] == [1, 1]
    with pytest.raises(QueueError, match="'waiting' is not a state"):
        size(state="waiting")


class Call(Job):
    status: int

    layers = ()

    def middleware(self):
        return self.layers

    def handle(self):
        if not self.status:
            self.release(60)
        raise OSError(self.status, "No.")


def test_a_predicate_picks_the_exceptions_that_fail_a_job(site, monkeypatch):
    monkeypatch.setattr(Call, "layers", [FailOnException(KeyError, lambda e: e.errno == 404)])
    for status in 404, 503, 0:
        Call(status).dispatch()
    assert site.work() == ["failed", "retry", "retry"]
    assert "AttributeError" not in str([job.error for job in site.jobs("delayed")])


def test_a_predicate_picks_the_exceptions_that_open_a_circuit(site, monkeypatch):
    layer = ThrottlesExceptions(limit=1, when=lambda error: error.errno == 503)
    monkeypatch.setattr(Call, "layers", [layer])
    for status in 404, 404, 503, 404:
        Call(status).dispatch()
    assert site.work() == ["retry", "retry", "retry", "waiting"]
    with pytest.raises(DefinitionError, match="when"):
        ThrottlesExceptions(when=503)


def test_a_function_can_be_a_queued_listener(site):
    @site.queue.listen(queued=True, queue=Lane.MAIL, should_queue=lambda event: event.price > 0)
    async def thank(event: Sold, till: Till):
        ran.append((event.price, till.name))

    @site.queue.listen(queued=True, middleware=[Skip(True)])
    def skipped(event: Sold):
        ran.append("not skipped")

    with site.queue.fake() as fake:
        Sold(0).dispatch()
        Sold(5).dispatch()
        assert (fake.dispatched(thank, queue=Lane.MAIL), ran) == ([Sold(5)], [])
        fake.drain()
    assert ran == [(5, "till")]
    other = Site({"QUEUE_CONNECTION": "sync"}, db=None)
    assert {"thank", "skipped"}.isdisjoint(s.name for s in other.runtime.subscriptions.all())


def test_wrong_options_of_a_function_listener_are_refused(site):
    def thank(event: Sold): ...

    for options, message in [
        ({"queue": "mail"}, "Add queued=True"),
        ({"queued": True, "retries": 2}, "no option 'retries'"),
        ({"queued": True, "queue": lambda: "mail"}, r"def queue\(self, event\)"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            site.queue.listen(thank, **options)


def test_a_listener_chooses_its_queue_and_delay_by_the_event(site):
    class Priced(Event):
        price: int

    class Thank(QueuedListener):
        def queue(self, event):
            return "vip" if event.price > 100 else None

        def delay(self, event):
            return None if event.price > 100 else 60

        def handle(self, event: Priced): ...

    Priced(5).dispatch()
    Priced(500).dispatch()
    assert site.driver.counts() == {"default": {"delayed": 1}, "vip": {"queued": 1}}


def test_a_dispatch_beats_a_jobs_own_choice_of_queue(site):
    class Routed(Say):
        def queue(self):
            return self.word

    Routed("a").dispatch()
    Routed("a").dispatch(queue="b")
    Routed("a").using(queue="c").dispatch()
    assert sorted(site.driver.counts()) == ["a", "b", "c"]
    with pytest.raises(DispatchError, match="not a queue name"):
        Routed("no good").dispatch()
