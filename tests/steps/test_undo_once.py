"""An undo runs once, however the job's bad ending comes about."""

import pytest

from flask_queueing import Job, step
from flask_queueing.jobs.spec import specs
from tests.steps.helpers import OneTry, Paid, start, write
from tests.support.site import Say, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


def charge():
    step.run("charge", write("charge"), undo=Say("refund"))


@everywhere
def test_cancelling_a_retry_that_has_not_begun_does_not_undo_again(site):
    job = start(lambda job: (charge(), job.fail()))
    site.work()
    site.queue.find(job.id).retry()
    site.queue.find(job.id).cancel()
    site.work()
    assert ran == ["charge", "refund"]


def test_a_job_whose_class_has_gone_is_undone(make_site, monkeypatch):
    site = make_site(QUEUE_DEPLOY_GRACE=0)
    job = start(lambda job: (charge(), step.sleep("nap", 60)), OneTry)
    site.work()
    monkeypatch.delitem(specs, "tests.steps.helpers:OneTry")
    site.hurry()
    assert (job.state, ran) == ("failed", ["charge", "refund"])


class AwaitPayment(Job):
    def handle(self):
        charge()
        step.wait_for("payment", Paid, key=1)


class GatherPayments(Job):
    def handle(self):
        step.gather("payments", [AwaitPayment()])


@everywhere
@pytest.mark.parametrize("member", [AwaitPayment, GatherPayments])
def test_cancelling_a_job_ends_the_waits_of_what_it_has_gathered(site, member):
    job = start(lambda job: step.gather("members", [member()]))
    site.work()
    site.queue.find(job.id).cancel()
    site.work()
    assert (ran, list(site.counts())) == (["charge", "refund"], ["cancelled"])


def test_a_gathered_job_does_not_begin_to_wait_after_the_cancellation(site):
    job = start(lambda job: step.gather("members", [AwaitPayment()]))
    site.step()
    (member,) = site.claim()
    ending = site.attempt(member)
    site.queue.find(job.id).cancel()
    site.settle(member, ending)
    site.work()
    assert ran == ["charge", "refund"]
