"""The jobs of a claim take their locks and their rate limits' starts together."""

import time
from unittest import mock

import sqlalchemy as sa

from flask_queueing import Job
from flask_queueing.format.outcomes import RETURNED
from flask_queueing.middleware import RateLimited, Skip, ThrottlesExceptions, WithoutOverlapping
from flask_queueing.rules.settling import settle
from tests.support.site import Order, Say, db, everywhere, ran, saved_order
from tests.support.thread import Thread

pytest_plugins = ["tests.support.site_fixtures"]

meanwhile = {}  # What the job with each word does while it runs.


class Guarded(Say):
    key: str = "one"
    rate: str = "100/hour"

    tries = 1

    def middleware(self):
        limits = WithoutOverlapping(self.key), RateLimited(self.rate, self.rate)
        return [Skip(self.word == "skipped"), *limits, ThrottlesExceptions(limit=2)]

    def handle(self):
        super().handle()
        meanwhile.pop(self.word, lambda job: None)(self)


def warm_thread(site, job=None):
    """A thread reserves for a class once it has seen that the class has limits."""
    meanwhile.clear()
    (job or Guarded("first", rate="9/day")).dispatch()
    thread = Thread(site)
    assert thread.step() == ["done"]
    ran.clear()
    return thread


def fail(job):
    raise RuntimeError("It broke.")


@everywhere
def test_a_claim_costs_one_transaction_and_its_locks_go_with_its_settling(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(Guarded(number, f"key {number % 3}") for number in range(20))
    jobs = thread.claim(20)
    with mock.patch.object(site.driver, "transact", wraps=site.driver.transact) as transact:
        ended = thread.run(jobs)
    assert (transact.call_count, ran) == (1, list(range(20)))
    assert len(site.driver.scan("overlap:")) == 3
    settle(site.driver, ended)
    assert (site.driver.scan("overlap:"), site.counts()) == ({}, {})


@everywhere
def test_a_shared_slot_is_taken_until_the_last_of_its_jobs_is_settled(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(map(Guarded, "abc"))
    first, second = thread.run(thread.claim(2))
    assert site.step() == "waiting"
    settle(site.driver, [first])
    assert site.work() == []
    settle(site.driver, [second])
    assert (site.work(), ran) == (["done"], ["a", "b", "c"])


def test_a_job_that_is_handed_back_cannot_take_its_share_of_the_slot_elsewhere(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(map(Guarded, ["slow", "next"]))
    slow, following = thread.claim(2)

    def hand_back_the_next(job):
        settle(site.driver, [(following, RETURNED)])
        ran.append(site.step())
        job.fail()

    meanwhile["slow"] = hand_back_the_next
    thread.run([slow, following])
    assert ran[:2] == ["slow", "waiting"]


def test_a_thread_does_not_wait_for_its_own_earlier_jobs_to_be_settled(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(map(Guarded, "abcde"))
    ended = [pair for size in (2, 2, 1) for pair in thread.run(thread.claim(size))]
    assert [ending.kind for _, ending in ended] == ["done"] * 5


def test_a_lock_that_another_worker_holds_costs_no_start(site):
    thread = warm_thread(site)
    Guarded("holder", rate="3/hour").dispatch()
    (holder,) = site.claim()
    ending = site.attempt(holder)
    site.queue.dispatch_many(Guarded(word, rate="3/hour") for word in "ab")
    assert thread.step(2) == ["waiting"] * 2
    site.settle(holder, ending)
    assert thread.work(2) == ["done"] * 2


def test_a_model_is_loaded_after_its_lock_and_a_wrong_forecast_is_harmless(site):
    class ByNote(Job):
        order: Order

        def middleware(self):
            return [WithoutOverlapping(self.order.note)]

        def handle(self):
            ran.append((self.order.note, len(site.driver.scan("overlap:"))))
            db.session.execute(sa.update(Order).values(note="new"))

    order = saved_order(note="old")
    thread = warm_thread(site, ByNote(order))
    order.note = "older"
    site.queue.dispatch_many([ByNote(order), ByNote(order)])
    db.session.commit()
    assert thread.step(2) == ["done"] * 2
    assert (ran, site.driver.scan("overlap:")) == ([("older", 1), ("new", 2)], {})


def test_what_middleware_does_while_it_is_asked_ahead_is_undone(site):
    class Chatty(Say):
        def middleware(self):
            Say(f"from {self.word}").dispatch()
            return [WithoutOverlapping(self.job_id)]

    thread = warm_thread(site, Chatty("first"))
    thread.work()
    site.queue.dispatch_many(map(Chatty, "ab"))
    thread.work(2)
    assert sorted(ran) == ["a", "b", "from a", "from b", "from first"]


@everywhere
def test_a_limit_holds_within_a_claim_and_unused_starts_go_back(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(Guarded(word, rate="3/hour") for word in ["a", "skipped", "skipped"])
    assert thread.step(3) == ["done", "skipped", "skipped"]
    site.queue.dispatch_many(Guarded(word, rate="3/hour") for word in ["skipped", *"bcd"])
    assert thread.step(4) == ["skipped", "done", "done", "waiting"]


def test_a_start_that_was_reserved_too_long_ago_is_counted_anew(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(Guarded(word, rate="2/5s") for word in "abc")
    meanwhile["a"] = lambda job: time.sleep(0.2) or ran.append(site.driver.now())
    assert thread.step(3) == ["done", "done", "waiting"]
    logs = site.driver.records("rate:", list[tuple[float, int]]).values()
    (_, (second_start, _)) = next(log for log in logs if len(log) == 2)
    assert second_start >= ran[1]


def test_a_hold_and_an_open_circuit_stop_the_rest_of_the_claim(site):
    thread = warm_thread(site)
    site.queue.dispatch_many(map(Guarded, "abc"))
    meanwhile["a"] = lambda job: job.snooze(60, hold=job.rate)
    assert thread.step(3) == ["snoozed", "waiting", "waiting"]

    site.queue.dispatch_many(Guarded(word, rate="50/hour") for word in "def")
    meanwhile.update(d=fail, e=fail)
    assert [kind for kind in thread.work(9) if kind != "waiting"] == ["failed"] * 2
    assert "f" not in ran
