"""`queue.fake()` and the `fake_queue` fixture."""

import pytest

from flask_queueing import Batch, Chain, Event, Job, Listener, QueuedListener, job
from flask_queueing.errors import DispatchError, QueueError
from tests.support.site import Boom, Order, Say, Ship, Site, Solo, add_order, db, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Sold(Event):
    order: Order


class Thank(QueuedListener):
    queue = "mail"

    def handle(self, event: Sold):
        ran.append("thanked")


class Count(Listener):
    def handle(self, event: Sold):
        ran.append("counted")


@job
def resize(path, width=100): ...


def test_assertions_go_by_class_predicate_count_and_queue(fake):
    fake.assert_nothing_dispatched()
    Say("a").dispatch(), Say("b").dispatch(queue="mail", connection="redis")
    resize.dispatch("a.png")
    fake.assert_dispatched(Say, times=2)
    fake.assert_dispatched(Say, lambda job: job.word == "b", queue="mail", times=1)
    fake.assert_dispatched(resize, lambda job: job.arguments == {"path": "a.png", "width": 100})
    fake.assert_not_dispatched(Ship)
    assert (fake.dispatched(Say), ran) == ([Say("a"), Say("b")], [])
    for wrong in (
        lambda: fake.assert_dispatched(Ship),
        lambda: fake.assert_dispatched(Say, times=1),
        lambda: fake.assert_dispatched(Say, queue="reports"),
        lambda: fake.assert_dispatched(Say, lambda job: job.word == "c"),
        lambda: fake.assert_not_dispatched(resize),
        fake.assert_nothing_dispatched,
    ):
        with pytest.raises(AssertionError, match=r"Dispatched:\n.*\n  Say\(word='b'\) on mail"):
            wrong()


def test_events_and_queued_listeners_are_seen_at_the_commit(fake):
    Sold(add_order(id=1)).dispatch()
    db.session.rollback()
    Sold(add_order(id=2)).dispatch()
    with pytest.raises(AssertionError, match="wait for the commit"):
        fake.assert_dispatched(Sold)
    db.session.commit()
    fake.assert_dispatched(Sold, lambda event: event.order.id == 2, times=1)
    fake.assert_dispatched(Thank, lambda event: event.order.id == 2, times=1, queue="mail")
    assert ran == ["counted", "counted"]


def test_an_assertion_that_could_never_fail_is_refused(fake):
    for kind in (Batch, Count, Say()):
        with pytest.raises(TypeError, match="never sees"):
            fake.assert_not_dispatched(kind)


def test_the_codec_and_uniqueness_are_real(fake):
    with pytest.raises(DispatchError):
        Say(object()).dispatch()
    assert [Solo().dispatch().state for _ in range(2)] == ["queued", "duplicate"]
    fake.assert_dispatched(Solo, times=1)


def test_drain_runs_delays_retries_and_flows_without_waiting(fake):
    class Stubborn(Boom):
        tries = 3
        backoff = 86400

        def failed(self, error):
            ran.append("hook")

    order = saved_order(id=1)
    Say("late").dispatch(delay=3600, after_commit=True), Stubborn().dispatch()
    Batch([Chain(Say("first"), Ship(order))], then=Say("then")).dispatch()
    assert fake.drain() == 7
    assert (ran, order.note) == (["first", 1, "then", "late", "hook"], "shipped")
    assert [(job.name, job.attempts) for job in fake.failed] == [("Stubborn", 3)]
    fake.assert_dispatched(Stubborn, times=1)


def test_drain_refuses_to_run_past_uncommitted_writes(fake):
    add_order()
    with pytest.raises(QueueError, match="Commit before drain"):
        fake.drain()


@pytest.mark.parametrize("delay", [60, 0])
def test_drain_stops_a_job_that_queues_itself_for_ever(fake, monkeypatch, delay):
    class Poll(Job):
        def handle(self):
            Poll().dispatch(delay=delay)

    monkeypatch.setattr("flask_queueing.attempts.inline._MOST_ROUNDS", 50)
    Poll().dispatch()
    with pytest.raises(QueueError, match="queue itself"):
        fake.drain()


def test_the_real_store_is_untouched_and_back_afterwards(site):
    with site.queue.fake():
        Ship(add_order()).dispatch()
        db.session.commit()
    assert site.counts() == {}
    Say().dispatch()
    assert site.counts() == {"queued": 1}


@pytest.fixture
def app(tmp_path):
    app = Site({}, db=None, instance_path=str(tmp_path)).app
    app.add_url_rule("/", "home", lambda: resize.dispatch("a.png").id)
    return app


def test_the_fixture_needs_only_an_app_and_no_app_context(app, fake_queue, tmp_path):
    app.test_client().get("/")
    fake_queue.assert_dispatched(resize, times=1)
    assert (fake_queue.drain(), fake_queue.failed, list(tmp_path.iterdir())) == (1, [], [])
