"""An undo runs once, however the job's bad ending comes about."""

from flask_queueing import step
from flask_queueing.jobs.spec import specs
from tests.steps.helpers import OneTry, start, write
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
