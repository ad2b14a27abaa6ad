"""What a claim's reservations and its shortcuts must not do to other jobs."""

import time
from contextlib import contextmanager
from unittest import mock

import pytest
import sqlalchemy as sa

from flask_queueing import Job
from flask_queueing.attempts.pooling import prepare_for_jobs
from flask_queueing.drivers.base import Transaction
from flask_queueing.format.notices import InCircuit
from flask_queueing.format.outcomes import Ending, Retry
from flask_queueing.middleware import RateLimited, Skip, WithoutOverlapping
from flask_queueing.rules import locks
from flask_queueing.rules.settling import settle
from tests.support.site import Order, Say, db, everywhere, on, ran, saved_order
from tests.support.thread import Thread

pytest_plugins = ["tests.support.site_fixtures"]


class Locked(Say):
    key: str = "one"

    def middleware(self):
        return [WithoutOverlapping(self.key)]


class Limited(Say):
    rate: str = "2/hour"

    def middleware(self):
        return [Skip(self.word == "skipped"), RateLimited(self.rate, self.rate)]


class Cancelling(Job):
    other: str

    def handle(self):
        ran.append(Cancelling.admin.cancel([self.other]))


def thread_that_knows(site, job):
    job.dispatch()
    thread = Thread(site)
    assert thread.step() == ["done"]
    ran.clear()
    return thread


@everywhere
def test_a_late_reservation_does_not_take_the_lock_from_a_job_that_was_handed_back(site):
    thread = thread_that_knows(site, Locked())
    site.queue.dispatch_many([Locked("slow", "another"), Locked("moved"), Locked("rival")])
    slow, moved = thread.claim(2)
    site.hand_back(moved)
    (moved_elsewhere,) = site.claim()
    site.attempt(moved_elsewhere)  # It holds the lock until it is settled.

    thread.run([slow, moved])
    locks.free_abandoned(site.driver)
    assert site.step() == "waiting"


def test_a_job_that_has_waited_for_a_lock_is_not_shut_out_by_those_behind_it(site):
    thread = thread_that_knows(site, Locked())
    site.queue.dispatch_many(map(Locked, ["holder", "waiter"]))
    (holder,) = site.claim()
    ending = site.attempt(holder)
    assert site.step() == "waiting"
    site.settle(holder, ending)
    (waiter,) = thread.claim(1)

    site.queue.dispatch_many(map(Locked, "abcd"))
    a, b, c, d = thread.claim(4)
    thread.run([a, b, waiter, c, d])
    assert ran == ["holder", "a", "b", "waiter", "c", "d"]


def test_a_job_that_was_refused_for_starts_that_went_unused_does_not_wait_a_whole_period(site):
    thread = thread_that_knows(site, Limited(rate="9/day"))
    site.queue.dispatch_many(map(Limited, ["skipped", "skipped", "refused"]))
    claim, (refused,) = thread.claim(2), site.claim()
    endings = []
    with mock.patch.object(thread.journal, "forget_notices") as after_each_job:
        after_each_job.side_effect = lambda: endings.append(site.attempt(refused))
        thread.run(claim)

    assert site.settle(refused, endings[0]) == "waiting"
    assert site.driver.poll().waits["default"] < 60


@contextmanager
def rows_taken_in_one_go():
    """Fails if a transaction takes further records while it holds some, as that can deadlock."""
    load, close, batches = Transaction.load, Transaction.close, {}

    def note(tx, keys):
        taken = batches.setdefault(tx, [])
        if new := set(keys).difference(*taken):
            taken.append(new)

    def noting_load(tx, keys):
        note(tx, keys := list(keys))
        load(tx, keys)

    def noting_close(tx):
        note(tx, (change := close(tx)).records)
        return change

    with mock.patch.multiple(Transaction, load=noting_load, close=noting_close):
        yield
    assert batches and [taken for taken in batches.values() if len(taken) > 1] == []


def test_taking_a_turn_and_settling_cannot_deadlock_over_a_limits_records(site):
    site.queue.dispatch_many(Limited(word, "1/hour") for word in "abc")
    assert site.work() == ["done", "waiting", "waiting"]
    site.admin.run_now(site.admin.ids("delayed"))
    passing, timed_out = site.claim(2)
    circuits = (InCircuit("circuit:one", 60),)
    site.driver.transact(lambda tx: tx.delete(*site.driver.scan("rate:")))

    with rows_taken_in_one_go():
        assert site.attempt(passing).kind == "done"
        ending = Ending(Retry(0), time.time(), locks=["overlap:one"], circuits=circuits)
        settle(site.driver, [(timed_out, ending)])


def test_a_job_that_another_has_cancelled_does_not_start_from_the_claim_ahead(site, monkeypatch):
    monkeypatch.setattr(Cancelling, "admin", site.admin, raising=False)
    thread, victim = Thread(site), Say().dispatch()
    ahead = thread.claim(1)
    Cancelling(victim.id).dispatch()
    thread.run(thread.claim(1))
    ((_, ending),) = thread.run(ahead, was_made_ahead=True)
    assert (ran, ending.kind) == ([[victim.id]], "cancelled")


class Strict(Job):
    order: Order
    by_statement: bool

    def handle(self):
        if self.by_statement:
            db.session.execute(sa.text("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"))
        else:
            db.session.connection(execution_options={"isolation_level": "SERIALIZABLE"})
        ran.append(db.session.scalar(sa.text("SHOW transaction_isolation")))


@on("postgresql")
@pytest.mark.parametrize("by_statement", [False, True])
def test_a_job_can_choose_its_isolation_level_however_quick_it_is(site, by_statement, monkeypatch):
    monkeypatch.setattr("flask_queueing.attempts.pooling._QUICK_RUNS", 2)
    monkeypatch.setattr("flask_queueing.attempts.pooling._need_a_new_transaction", set())
    prepare_for_jobs(db.engine)
    order = saved_order()
    site.queue.dispatch_many(Strict(order, by_statement) for _ in range(5))
    db.session.commit()
    Thread(site).work()
    assert ran == ["serializable"] * 5
