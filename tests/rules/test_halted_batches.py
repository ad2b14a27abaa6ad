"""What becomes of the members that wait when a failure halts their batch."""

from flask_queueing import Batch, Chain, Event, Job, step
from flask_queueing.admin import halting
from tests.support.site import Boom, Say, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class NeverComes(Event):
    number: int


class Waits(Job):
    def handle(self):
        step.wait_for(NeverComes, number=1)


def later(word):
    return Say(word).using(delay=600)


def sweep(site):
    while halting.sweep_halted_batches(site.admin):
        continue


@everywhere
def test_delayed_and_waiting_members_are_cancelled_however_deep(site, heard, monkeypatch):
    monkeypatch.setattr(halting, "_AT_ONCE", 2)
    lenient = Batch([later("inner")], allow_failures=True)
    members = [Waits(), later("delayed"), Chain(lenient, later("next")), Boom(), later("last")]
    handle = Batch(members, finally_=Say("finally_")).dispatch()
    outsider = later("outsider").dispatch().id
    site.work()
    sweep(site)
    site.work()

    batch = site.queue.find_batch(handle.id)
    assert (batch.state, batch.cancelled, ran) == ("failed", 4, ["finally_"])
    assert site.admin.ids("delayed") == [outsider]
    assert [name for name, _ in heard].count("job_cancelled") == 5
    assert site.driver.scan("halted-batch:") == {}


def test_a_running_member_is_cancelled_once_it_begins_to_wait(site):
    halted, stopped = Batch([Waits(), Boom()]).dispatch(), Batch([Waits()]).dispatch()
    claimed = site.claim(3)
    endings = list(map(site.attempt, claimed))
    site.settle(claimed.pop(1), endings.pop(1))
    site.admin.cancel_batch(stopped.id)
    sweep(site)
    assert site.counts() == {"running": 2, "failed": 1}

    list(map(site.settle, claimed, endings))
    sweep(site)
    assert site.counts() == {"cancelled": 2, "failed": 1}
    assert site.queue.find_batch(halted.id).finished_at


def test_a_retry_by_hand_is_spared_and_can_lift_the_halt(site):
    Batch([Boom(), Boom(), later("delayed")]).dispatch()
    claimed = site.claim(2)
    list(map(site.settle, claimed, list(map(site.attempt, claimed))))
    site.admin.retry([claimed[0].id])
    sweep(site)
    assert site.counts() == {"queued": 1, "failed": 1, "cancelled": 1}
    site.admin.clear()

    Batch([Boom(), later("spared")]).dispatch()
    (job,) = site.claim()
    site.finish(job)
    site.admin.retry([job.id])
    sweep(site)
    assert (site.counts()["delayed"], site.driver.scan("halted-batch:")) == (1, {})


def test_the_fake_cancels_a_member_that_waits_for_an_event(site):
    with site.queue.fake() as fake:
        Batch([Waits(), Boom()], finally_=Say("finally_")).dispatch()
        fake.drain()
    assert ran == ["finally_"]
