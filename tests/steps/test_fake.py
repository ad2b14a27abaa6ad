"""Jobs with steps under `queue.fake()`, and on the `sync` connection."""

from datetime import timedelta

import pytest

from flask_queueing import step
from tests.steps.helpers import Paid, Scripted, start, write
from tests.support.site import Say, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


def fulfil(job):
    step.run("reserve", write("reserve"))
    paid = step.wait_for("payment", Paid, key=7, timeout=timedelta(days=3))
    step.sleep("cool-off", timedelta(hours=1))
    step.gather("papers", [Say("label")])
    step.run("end", write("shipped" if paid else "reminded"))


@pytest.mark.parametrize("crash", [False, True])
def test_drain_stops_at_a_wait_and_goes_on_after_its_event(site, fake, crash):
    job = start(fulfil)
    Say("next week").dispatch(delay=timedelta(days=7))
    fake.drain(crash_at_checkpoints=crash)
    assert (job.state, ran) == ("delayed", ["reserve", "next week"])
    Paid(7).dispatch()
    fake.drain(crash_at_checkpoints=crash)
    assert (job.state, notes()) == ("done", ["reserve", "shipped"])
    fake.assert_dispatched(Paid, times=1)
    fake.assert_dispatched(Scripted, times=1)
    assert site.tables.scan("log:") == {}


def test_a_test_can_let_the_wait_time_out(site, fake):
    start(fulfil)
    fake.drain()
    fake.time_out_waits()
    assert notes() == ["reserve", "reminded"]


def test_crashing_at_checkpoints_shows_work_that_is_outside_a_step(site, fake):
    def careless(job):
        ran.append("mail")
        step.run("a", int)
        step.run("b", int)

    start(careless)
    fake.drain(crash_at_checkpoints=True)
    assert ran == ["mail"] * 3


def test_on_sync_a_wait_lasts_until_its_event_is_dispatched(make_site):
    make_site(QUEUE_CONNECTION="sync")
    job = start(fulfil)
    assert job.state == "delayed"
    Paid(7).dispatch()
    assert (job.state, notes()) == ("done", ["reserve", "shipped"])


def test_wait_runs_the_fakes_jobs_and_does_not_hang_at_a_wait(site, fake):
    assert start(lambda job: 42).wait() == 42
    with pytest.raises(TimeoutError):
        start(fulfil).wait()
