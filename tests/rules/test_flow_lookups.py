"""What a flow, its callbacks and its handle can learn."""

import pytest

from flask_queueing import Batch, Chain, Job
from flask_queueing.errors import JobCancelled, JobFailed, QueueError
from tests.steps.helpers import Scripted, start
from tests.support.site import Boom, Say, add_order, db, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Report(Job):
    def handle(self):
        ran.append(self.caught)


@everywhere
@pytest.mark.parametrize(
    "flow",
    [
        lambda: Chain(Say(), Boom(), catch=Report()),
        lambda: Batch([Boom(), Say()], catch=Chain(Say(), Report())),
        lambda: Chain(Batch([Chain(Boom()), Say()]), catch=Report()),
    ],
)
def test_a_catch_callback_knows_which_job_failed_and_why(site, flow):
    flow().dispatch()
    site.work()
    (failed,), caught = site.jobs("failed"), ran[-1]
    assert (caught.id, caught.name, caught.error) == (failed.id, "Boom", "RuntimeError: It broke.")


def test_an_argument_called_caught_stays_the_jobs_own(site):
    class Fish(Report):
        caught: int
        weight: int

    Fish(3, 1).dispatch(), Report().dispatch()
    site.work()
    assert ran == [3, None]


@everywhere
def test_a_chain_can_be_found_and_retried(site):
    handle = Chain(Say(1), Boom(), Say(2)).dispatch()
    site.step()
    chain = site.queue.find(handle.id)
    assert (chain.state, chain.progress, chain.current.name) == ("running", (1, 3), "Boom")
    site.work()
    chain = site.queue.find(handle.id)
    assert (chain.state, chain.error, chain.cancel()) == (
        "failed",
        "RuntimeError: It broke.",
        False,
    )
    ran.append("boom")
    assert chain.retry()
    site.work()
    assert (ran[-1], site.queue.find(handle.id), handle.wait(0)) == (2, None, None)


@everywhere
@pytest.mark.parametrize("first", [Say(1), Chain(Say(1), Say(2)), Batch([Say(1)])], ids=type)
def test_a_cancelled_chain_runs_nothing_more(site, first):
    handle = Chain(first, Say(3)).dispatch()
    assert site.queue.find(handle.id).cancel()
    site.work()
    assert (ran, handle.state, site.queue.find(handle.id).state) == ([], "cancelled", "cancelled")
    assert site.driver.scan("step:") == {}


def test_a_chain_stays_cancelled_though_its_running_step_finishes(site):
    handle = Chain(Say(1), Say(2)).dispatch()
    (running,) = site.claim()
    site.queue.find(handle.id).cancel()
    site.finish(running)
    assert (site.work(), ran, handle.state) == ([], [1], "cancelled")


@everywhere
def test_a_batch_lists_its_members_by_state(site):
    members = [Say(), Boom(), Chain(Boom()), Say(), Say(), Chain(Say())]
    handle = Batch(members, allow_failures=True).dispatch()
    for _ in range(3):
        site.step()
    site.admin.cancel([site.queue.find_batch(handle.id).members()[3].id])
    batch = site.queue.find_batch(handle.id)
    expected = ["done", "failed", "failed", "cancelled", "queued", "running"]
    assert [member.state for member in batch.members()] == expected
    assert [member.title for member in batch.members(" Failed")] == ["Boom", "Chain"]
    ran.append("boom")
    batch.retry_failed()
    site.work()
    assert len(batch.members("done")) == 5
    site.admin.prune_batches(0)
    assert site.driver.scan("members:") == {}
    with pytest.raises(ValueError, match="not a state"):
        batch.members("broken")


@everywhere
def test_a_duplicates_handle_names_the_holder_and_waits_for_it(site):
    class Count(Scripted):
        unique = True

    first = start(lambda job: 5, Count)
    add_order()
    second = Count().dispatch()
    db.session.commit()
    assert (first.duplicate_of, second.duplicate_of, second.state) == (None, first.id, "duplicate")
    site.work()
    assert second.wait(0) == 5


def test_wait_says_why_there_is_no_result(site):
    failed, cancelled, late = Boom().dispatch(), Say().dispatch(), Say().dispatch(delay=60)
    site.queue.find(cancelled.id).cancel()
    site.work()
    add_order()
    pending = Say().dispatch()
    for handle, error, message in [
        (failed, JobFailed, "RuntimeError: It broke"),
        (cancelled, JobCancelled, "cancelled"),
        (late, TimeoutError, "still delayed"),
        (pending, QueueError, "Commit"),
    ]:
        with pytest.raises(error, match=message):
            handle.wait(0.02)
