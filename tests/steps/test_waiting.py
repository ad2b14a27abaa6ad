"""`step.sleep` and `step.wait_for`."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from flask_queueing import Event, Job, step
from flask_queueing.app.drafts import EventDraft
from flask_queueing.drivers.base import Move
from flask_queueing.errors import (
    DispatchError,
)
from flask_queueing.middleware import WithoutOverlapping
from tests.steps.helpers import (
    OneTry,
    Paid,
    Refunded,
    Secret,
    crash_all_the_way,
    start,
    states,
)
from tests.support.site import (
    add_order,
    at_once,
    db,
    everywhere,
    ran,
)

pytest_plugins = ["tests.support.site_fixtures"]


def wait_for_payment(job):
    paid = step.wait_for("payment", Paid, key=7, timeout=timedelta(days=3))
    return paid and paid.amount


@everywhere
def test_a_sleep_uses_no_try_keeps_the_unique_key_and_frees_the_locks(site):
    class Napping(OneTry):
        unique = True

        def middleware(self):
            return [WithoutOverlapping()]

    job = start(lambda job: step.sleep("nap", timedelta(hours=1)), Napping)
    assert (site.work(), job.state, site.driver.scan("overlap:")) == (["waiting"], "delayed", {})
    assert Napping().dispatch().duplicate_of == job.id
    (nap,) = site.queue.find(job.id).steps
    assert (nap.state, nap.until) == (
        "sleeping",
        pytest.approx(site.queue.find(job.id).due_at, abs=timedelta(seconds=5)),
    )
    assert nap.until - datetime.now(UTC) > timedelta(minutes=59)
    assert site.queue.find(job.id).run_now()
    assert (site.work(), states(site, job)) == (["done"], [("nap", "finished")])


@everywhere
def test_a_sleep_ends_by_itself_and_not_by_a_crash(site):
    def handle(job):
        step.sleep("past", datetime.now(UTC) - timedelta(days=1))
        step.sleep("short", 0.05)
        ran.append("woke")
        step.sleep("long", 3600)

    job = start(handle)
    site.work_until(lambda: ran)
    site.driver.transact(lambda tx: tx.move(Move(tx.jobs([job.id])[job.id], "queued")))
    assert site.work() == ["waiting"]
    assert states(site, job)[1:] == [("short", "finished"), ("long", "sleeping")]


@everywhere
def test_an_event_wakes_the_jobs_that_wait_for_its_key(site):
    jobs = [start(wait_for_payment) for _ in range(2)]
    assert site.work() == ["waiting"] * 2
    (waiting,) = site.queue.find(jobs[0].id).steps
    assert (waiting.state, waiting.waiting_for) == ("waiting", "Paid with the key 7")
    assert not site.queue.find(jobs[0].id).run_now()
    Paid(8, "other order").dispatch()
    assert site.work() == []
    Refunded(7).dispatch()
    assert "done" not in site.work()
    Paid(7, Decimal("9.90")).dispatch()
    assert site.work() == ["done"] * 2
    assert [job.wait(0) for job in jobs] == [Decimal("9.90")] * 2


@everywhere
def test_a_wait_gets_events_from_its_own_dispatch_on_each_once_and_in_order(site):
    def handle(job):
        events = [step.wait_for(str(n), Paid | Refunded, key="7", timeout=0) for n in range(4)]
        return repr(events)

    Paid(7, "too early").dispatch()
    add_order()
    Paid(7, "same commit").dispatch()
    job = start(handle)
    db.session.commit()
    Refunded(7).dispatch()
    Paid(7, "before the wait").dispatch()
    crash_all_the_way(site)
    assert job.wait(0) == repr(
        [Paid(7, "same commit"), Refunded(7), Paid(7, "before the wait"), None]
    )


@everywhere
def test_an_event_that_is_rolled_back_wakes_nobody(site):
    job = start(wait_for_payment)
    site.work()
    add_order()
    Paid(7).dispatch()
    assert site.work() == []
    db.session.rollback()
    assert (site.work(), job.state, site.driver.scan("event:")) == ([], "delayed", {})


@everywhere
def test_an_event_between_the_look_and_the_putting_aside_is_not_missed(site):
    job = start(wait_for_payment)
    (claimed,) = site.claim()
    ending = site.attempt(claimed)
    Paid(7, 1).dispatch()
    site.settle(claimed, ending)
    assert (site.work(), job.wait(0)) == (["done"], 1)


@everywhere
def test_events_that_race_with_their_waits_all_arrive(site):
    class Await(Job):
        key: int

        def handle(self):
            ran.append(step.wait_for("payment", Paid, key=self.key).order_id)

    def race(number):
        with site.app.app_context():
            for job in claimed:
                if number:
                    Paid(claimed.index(job)).dispatch()
                else:
                    site.finish(job)

    site.queue.dispatch_many(map(Await, range(25)))
    claimed = site.claim(25)
    at_once(2, race)
    site.work()
    assert sorted(ran) == list(range(25))


@everywhere
def test_a_wait_times_out_and_stays_timed_out(site):
    def handle(job):
        ran.append(step.wait_for("payment", Paid, key=7, timeout=0.05))
        step.sleep("nap", 60)

    job = start(handle)
    site.work_until(lambda: ran)
    Paid(7).dispatch()
    site.hurry()
    assert (ran, states(site, job)[0]) == ([None, None], ("payment", "timed out"))


def test_an_event_dispatched_by_a_step_goes_with_its_checkpoint(site):
    def handle(job):
        step.run("pay", Paid(7, 1).dispatch)
        return step.wait_for("first", Paid, key=7), step.wait_for("second", Paid, key=7, timeout=0)

    start(lambda job: ran.append(handle(job)))
    crash_all_the_way(site)
    assert ran == [(Paid(7, 1), None)]


def test_only_events_with_a_wait_key_are_stored_and_no_signal_takes_one_for_a_job(site, heard):
    class Plain(Event):
        pass

    Plain().dispatch()
    Paid(7).dispatch()
    assert (len(site.driver.scan("event:")), site.counts(), heard) == (1, {}, [])
    with pytest.raises(DispatchError, match="returned None"):
        Paid(None).dispatch()


@everywhere
def test_an_encrypted_jobs_results_and_events_stay_encrypted(site):
    class Echo(Job):
        def handle(self):
            return "gathered-hunter2"

    def handle(job):
        card = step.run("card", lambda: "card-hunter2")
        paid = step.wait_for("payment", Paid, key="key-hunter2")
        rows = list(step.each("rows", ["a", "b"], size=1))
        ran.append((card, paid.amount, rows, step.gather("echo", [Echo()])))

    start(handle, Secret)
    site.work()
    Paid("key-hunter2", "amount-hunter2").dispatch()
    site.work()
    assert ran[-1][:2] == ("card-hunter2", "amount-hunter2") and ran[-1][3] == ["gathered-hunter2"]
    stored = b"".join([*site.driver.scan("").values(), *site.tables.scan("").values()])
    assert b"payment" in stored and b"hunter2" not in stored


def test_an_event_that_an_older_worker_has_queued_as_a_job_still_arrives(site):
    job = start(wait_for_payment)
    site.work()
    site.driver.push([EventDraft(site.runtime, Paid(7, 5), sealed=False).build()])
    site.work()
    assert job.wait(0) == 5
