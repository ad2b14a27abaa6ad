import pytest

from flask_queueing import Chain, Event, Job, Listener, QueuedListener
from flask_queueing.errors import DispatchError
from flask_queueing.middleware import WithoutOverlapping
from tests.support import wait_for
from tests.support.site import (
    Boom,
    Say,
    Ship,
    Solo,
    add_order,
    at_once,
    db,
    everywhere,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]


class Rang(Event):
    word: str


class DispatchSolo(Listener):
    def handle(self, event: Rang):
        Solo(event.word).dispatch()


class AnswerOnce(QueuedListener):
    def unique_id(self, event):
        return event.word

    def handle(self, event: Rang):
        ran.append("answered")


class Search(Job):
    user: int
    text: str

    debounce = 600

    def unique_id(self):
        return self.user

    def handle(self):
        ran.append(self.text)


@everywhere
def test_the_key_is_held_until_the_job_ends_however_it_ends(site):
    class Keyed(Boom):
        unique = True
        tries = 2

    def held():
        return Keyed().dispatch().state == "duplicate"

    first = Keyed().dispatch(delay=600)
    assert held()
    site.queue.find(first.id).run_now()
    assert held()
    (running,) = site.claim()
    assert held()
    assert site.finish(running) == "retry" and held()
    assert site.hurry() == ["failed"] and not held()
    assert not site.queue.find(first.id).retry()
    assert site.jobs()[0].cancel()
    assert site.queue.find(first.id).retry() and held()
    ran.append("boom")
    assert site.work() == ["done"] and not held()


@everywhere
def test_ten_threads_a_listener_and_a_chain_make_one_job(site, heard):
    def dispatch(number):
        with site.app.app_context():
            if number % 2:
                add_order()
            if number == 10:
                Rang("hello").dispatch()
            else:
                (Chain(Solo()) if number == 11 else Solo()).dispatch()
            db.session.commit()

    at_once(12, dispatch)
    assert [name for name, _ in heard].count("job_duplicate") == 11
    site.work()
    assert sorted(ran) == ["answered", "hello"]


def test_the_key_is_the_class_and_the_arguments(site):
    class Other(Solo):
        pass

    orders = [saved_order(), saved_order()]
    jobs = [Solo(1), Solo("1"), Solo(True), Other(1), Solo({"a": 1, "b": 2}), Solo(set(orders))]
    assert {job.dispatch().state for job in jobs} == {"queued"}
    jobs = [Solo(1), Solo({"b": 2, "a": 1}), Solo({orders[1], orders[0]})]
    assert {job.dispatch().state for job in jobs} == {"duplicate"}


@everywhere
def test_the_key_of_a_new_model_is_worked_out_at_the_commit(site):
    class Invoice(Ship):
        def unique_id(self):
            return self.order.id

    first, second = add_order(), add_order()
    handles = [Invoice(order).dispatch() for order in (first, second, first)]
    db.session.commit()
    assert [handle.state for handle in handles] == ["queued", "queued", "duplicate"]


def test_a_key_of_none_is_refused(site):
    with pytest.raises(DispatchError, match=r"unique_id\(\) returned None"):
        Search(None, "text").dispatch()


@everywhere
def test_past_unique_for_the_key_is_the_next_jobs(site):
    class Brief(Solo):
        unique_for = 0.05

    Brief().dispatch()
    wait_for(lambda: Brief().dispatch().state == "queued")
    (key,) = wait_for(lambda: Brief().dispatch() and site.driver.scan("unique:"))
    site.driver.transact(lambda tx: tx.put(key, "a later job"))
    site.work()
    assert Brief().dispatch().state == "duplicate"


@everywhere
def test_unique_until_processing_frees_the_key_when_handle_begins(site):
    class Refresh(Job):
        unique = True
        unique_until = "processing"

        def middleware(self):
            return [WithoutOverlapping()]

        def handle(self):
            if not ran:
                ran.append(Refresh().dispatch().state)
                ran.append(site.step())
                ran.append(Refresh().dispatch().state)

    Refresh().dispatch()
    assert site.work() == ["done", "done"]
    assert ran == ["queued", "waiting", "duplicate"]


def test_a_queued_listener_can_be_unique(site):
    for word in "aab":
        Rang(word).dispatch()
    site.work()
    assert ran.count("answered") == 2


@everywhere
def test_debounce_runs_only_the_last_of_a_burst(site):
    Search(1, "f").dispatch()
    Search(2, "other").dispatch()
    with db.session.begin():
        Search(1, "fl").dispatch(), Search(1, "fla").dispatch()
    add_order()
    Search(1, "rolled back").dispatch()
    db.session.rollback()
    assert (site.work(), site.counts()) == ([], {"delayed": 4})
    assert sorted(site.hurry()) == ["done", "done", "skipped", "skipped"]
    assert sorted(ran) == ["fla", "other"]
    assert site.driver.scan("debounce:") == {}


@everywhere
def test_bursts_in_many_transactions_at_once_all_commit(site):
    def burst(user):
        for text in "abcde":
            with site.app.app_context():
                add_order()
                Search(user, f"{user}{text}").dispatch()
                db.session.commit()

    at_once(4, burst)
    site.hurry()
    assert sorted(ran) == ["0e", "1e", "2e", "3e"]


@everywhere
def test_debounce_leaves_a_started_job_alone_and_lets_a_chain_go_on(site):
    site.queue.find(Search(1, "started").dispatch().id).run_now()
    (running,) = site.claim()
    outcome = site.attempt(running)
    Chain(Search(1, "replaced"), Say("next step")).dispatch()
    Search(1, "last").dispatch()
    site.settle(running, outcome)
    site.hurry()
    assert sorted(ran) == ["last", "next step", "started"]


@everywhere
def test_a_debounced_job_whose_record_is_gone_runs(site):
    class Reindex(Say):
        debounce = 60

    Reindex().dispatch()
    site.driver.transact(lambda tx: tx.delete(*site.driver.scan("debounce:")))
    assert (site.hurry(), ran) == (["done"], ["hello"])
