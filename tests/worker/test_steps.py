"""Durable steps on real workers, which are stopped and killed in the middle of them."""

import os
import signal

import pytest

from tests.support import wait_for
from tests.worker import step_jobs


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def lab(request, lasting_lab):
    with lasting_lab(request.param) as lab:
        yield lab


def timeline(job):
    return [(each.name, each.state) for each in job.info.steps]


def approve_when_asked(lab, job):
    wait_for(lambda: ("approval", "waiting") in timeline(job) and job.state == "delayed")
    with lab.app.app_context():
        step_jobs.Approved(job.id).dispatch()


def test_a_killed_job_goes_on_from_its_last_checkpoint(lab):
    lab.crew(1)
    job = lab.dispatch(step_jobs.TwoTries())
    child = job.wait_for("holding").pid
    wait_for(lambda: timeline(job) == [("first", "finished"), ("held", "running")])
    os.kill(child, signal.SIGKILL)
    job.wait_for("holding", 2)
    job.finish()
    assert job.rows == ["first", "held", "last"]


def test_each_checkpoint_starts_the_timeout_afresh(lab):
    lab.crew(1)
    job = lab.dispatch(step_jobs.LongHaul())
    assert job.wait_until("done").steps[0].rows == 20
    assert job.attempts == [1]


def test_an_event_wakes_a_job_that_holds_no_worker(lab):
    lab.crew(1)
    job = lab.dispatch(step_jobs.Approval())
    approve_when_asked(lab, job)
    job.wait_until("done")
    assert job.rows == ["asked", "approved"]


def test_a_cancelled_job_keeps_its_finished_steps_and_starts_no_other(lab):
    lab.crew(1)
    job = lab.dispatch(step_jobs.ThreeSteps())
    job.wait_for("holding")
    assert job.info.cancel()
    job.wait_until("cancelled")
    assert (job.rows, timeline(job)) == (["first"], [("first", "finished")])


def test_a_stopping_worker_leaves_at_the_next_checkpoint_and_costs_no_try(lab):
    (worker,) = lab.crew(1)
    job = lab.dispatch(step_jobs.ThreeSteps())
    job.wait_for("holding")
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Finishing the current job")
    job.let_go()
    assert worker.wait() == 0
    assert (job.state, job.rows) == ("queued", ["first", "held"])

    (worker,) = lab.crew(1)
    job.wait_until("done")
    assert (job.attempts, job.rows) == ([1, 1], ["first", "held", "last"])


@pytest.mark.stores("redis")
def test_a_stock_rq_worker_runs_sleeps_and_waits(make_lab):
    lab = make_lab()
    lab.cli.spawn("rq", "worker", "-S", "json", "--with-scheduler", "--url", lab.store.redis_url)
    job = lab.dispatch(step_jobs.Approval())
    approve_when_asked(lab, job)
    job.wait_until("done")
    assert job.rows == ["asked", "approved"]
