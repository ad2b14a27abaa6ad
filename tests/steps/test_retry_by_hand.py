"""A retry by hand repeats only what has been undone, or has failed."""

import pytest

from flask_queueing import Job, step
from tests.steps.helpers import start, write
from tests.support.site import Say, add_order, everywhere, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Part(Job):
    tries = 1

    def handle(self) -> str:
        step.run("first half", write("first half"))
        if "mended" not in ran:
            raise OSError
        return write("second half")()


@everywhere
def test_a_failure_before_the_first_step_does_not_count_as_undoing_later_ones(site):
    def handle(job):
        if "mended" not in ran:
            job.fail()
        step.run("charge", write("charge"), undo=Say("refund"))
        step.sleep("nap", 60)

    job = start(handle)
    site.work()
    ran.append("mended")
    site.queue.find(job.id).retry()
    site.hurry()
    assert (job.state, notes()) == ("done", ["charge"])


def test_the_writes_before_an_undone_step_are_not_repeated_with_it(site):
    def handle(job):
        add_order(note="before")
        step.run("charge", write("charge"), undo=Say("refund"))
        if "refund" not in ran:
            job.fail()

    job = start(handle)
    site.work()
    site.queue.find(job.id).retry()
    site.work()
    assert notes() == ["before", "charge", "charge"]


@everywhere
@pytest.mark.parametrize("retries_all", [False, True])
def test_a_gathered_job_goes_on_from_where_it_failed(site, retries_all):
    job = start(lambda job: step.gather("parts", [Part()]))
    site.work()
    site.queue.find(job.id).retry()
    assert site.work() == ["waiting", "failed", "failed"]
    ran.append("mended")
    site.admin.retry(site.admin.ids("failed") if retries_all else [job.id])
    site.work()
    assert (job.wait(0), notes()) == (["second half"], ["first half", "second half"])
    assert site.admin.ids("failed") == []


def test_a_gathered_job_that_was_deleted_is_started_anew(site):
    job = start(lambda job: step.gather("parts", [Part()]))
    site.work()
    site.admin.forget(set(site.admin.ids("failed")) - {job.id})
    ran.append("mended")
    site.queue.find(job.id).retry()
    site.work()
    assert job.wait(0) == ["second half"]


class Sole(Part):
    unique = True


def test_a_gathered_job_that_cannot_be_retried_fails_the_step_again(site):
    job = start(lambda job: step.gather("parts", [Sole()]))
    site.work()
    Sole().dispatch(delay=60)
    site.queue.find(job.id).retry()
    assert site.work() == ["failed"]
