"""`step.gather`, and the `undo` of a step."""

from decimal import Decimal

import pytest

from flask_queueing import Job, step
from flask_queueing.errors import GatherFailed, JobTimedOut
from tests.steps.helpers import (
    OneTry,
    Paid,
    crash_after_next_checkpoint,
    crash_all_the_way,
    start,
    states,
    write,
)
from tests.support.site import Say, Solo, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Double(Job):
    number: int

    tries = 1

    def handle(self) -> Decimal:
        ran.append(self.number)
        if self.number < 0 and "mended" not in ran:
            raise ValueError("It is negative.")
        return Decimal(2 * self.number)


@everywhere
def test_gathered_jobs_run_once_and_give_their_results_in_order(site):
    job = start(lambda job: (step.gather("twice", map(Double, [1, 2, 3])), step.gather("none", [])))
    crash_after_next_checkpoint(site)
    assert (site.step(), site.counts()) == ("waiting", {"queued": 3, "delayed": 1})
    assert site.queue.find(job.id).steps[0].details == "for 3 jobs"
    for member in reversed(site.claim(3)):
        assert job.state == "delayed"
        site.finish(member)
    crash_all_the_way(site)
    assert (job.wait(0), ran) == (([2, 4, 6], []), [3, 2, 1])
    site.delete_spent_logs()
    assert site.driver.scan("gather:") == {}


@everywhere
def test_a_failed_job_is_named_and_the_others_results_are_kept(site):
    def handle(job):
        with pytest.raises(GatherFailed, match=r"'twice', Double \w+ failed: ValueError") as caught:
            step.gather("twice", map(Double, [1, -2, 3]))
        step.sleep("nap", 60)
        return caught.value.results, list(caught.value.errors)

    job = start(handle)
    site.work()
    ran.append("mended")
    site.admin.retry(site.admin.ids("failed"))  # The job has moved on, and must see no change.
    site.hurry()
    assert job.wait(0) == ([2, None, 6], [1])


@everywhere
def test_a_retry_by_hand_repeats_only_the_gathered_jobs_that_failed(site):
    job = start(lambda job: step.gather("twice", map(Double, [1, -2])))
    assert site.work() == ["waiting", "done", "failed", "failed"]
    ran.append("mended")
    site.queue.find(job.id).retry()
    site.work()
    assert (job.wait(0), ran) == ([2, -4], [1, -2, "mended", -2])


def test_a_gathered_duplicate_counts_as_done(site):
    Solo().dispatch(delay=60)
    job = start(lambda job: step.gather("one", [Solo()]))
    assert (site.work(), job.wait(0)) == (["waiting", "done"], [None])


@everywhere
def test_cancelling_a_job_cancels_what_it_has_gathered(site):
    job = start(lambda job: step.gather("twice", [Double(1)]))
    site.step()
    site.queue.find(job.id).cancel()
    assert (site.work(), ran) == (["cancelled"], [])


def saga(end):
    def handle(job):
        step.run("reserve", lambda: ran.append(("reserve", step.key())), undo=Say("unreserve"))
        step.run("log", write("log"))
        step.run("charge", write("charge"), undo=Say("refund"))
        end(job)

    return handle


@everywhere
def test_a_failure_undoes_the_steps_latest_first_and_a_retry_does_them_again(site):
    job = start(saga(lambda job: "mended" in ran or job.fail()))
    assert site.step() == "failed"
    assert [state for _, state in states(site, job)] == ["undo queued", "finished", "undo queued"]
    (refund,) = site.claim()
    ran.append("mended")
    assert site.queue.find(job.id).retry()
    assert (site.work(), site.queue.find(job.id).waits_for) == (["waiting"], "undo")
    site.finish(refund)
    crash_all_the_way(site)

    first, *middle, second, last = ran
    assert [*middle, last] == ["log", "charge", "mended", "refund", "unreserve", "charge"]
    assert first[0] == second[0] and first[1] != second[1]
    assert job.state == "done"


@everywhere
@pytest.mark.parametrize("how", ["cancel", "clear", "kill", "cancel itself"])
def test_every_bad_ending_runs_the_undos_once(site, how):
    def end(job):
        if how == "cancel itself":
            step.run("last", lambda: site.admin.cancel([job.job_id]))
        step.sleep("nap", 60)

    job = start(saga(end), OneTry)
    (claimed,) = site.claim()
    ending = site.attempt(claimed)
    if how == "kill":
        site.lose(claimed, JobTimedOut())
    else:
        site.settle(claimed, ending)
    if how == "cancel":
        site.queue.find(job.id).cancel()
    elif how == "clear":
        site.admin.clear()
    site.work()
    assert (ran[3:], job.state) == (
        ["refund", "unreserve"],
        "failed" if how == "kill" else "cancelled",
    )


def test_a_job_that_succeeds_or_will_be_retried_undoes_nothing(site):
    def end(job):
        ran.append("try")
        if ran.count("try") == 1:
            raise OSError

    start(saga(end))
    assert (site.work(), ran[3:]) == (["retry", "done"], ["try", "try"])


def test_a_retry_by_hand_waits_again_after_a_wait_that_timed_out(site):
    job = start(lambda job: step.wait_for("payment", Paid, key=7, timeout=60) or job.fail())
    site.work()
    site.admin.run_now([job.id], end_waits=True)
    assert site.work() == ["failed"]
    site.queue.find(job.id).retry()
    assert site.work() == ["waiting"]
