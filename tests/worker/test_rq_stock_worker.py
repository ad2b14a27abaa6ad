"""A stock `rq worker` runs our jobs by our rules."""

import os
import signal
import time
from contextlib import suppress

import pytest
from rq.registry import StartedJobRegistry

from flask_queueing import Chain
from tests.support import wait_for
from tests.worker import jobs


@pytest.fixture(scope="module")
def lab(lasting_lab):
    with lasting_lab("redis") as lab:
        url = lab.store.redis_url
        lab.cli.spawn("rq", "worker", "-S", "json", "--with-scheduler", "--url", url)
        yield lab


def test_a_unique_job_is_retried_after_its_backoff_with_its_transactions(lab):
    job = lab.dispatch(jobs.Flaky())
    with lab.app.app_context():
        assert jobs.Flaky().dispatch().state == "duplicate"
    dropped, sent = (lab.watch(job.wait_for("dispatched", times).id) for times in (1, 2))
    sent.wait_for("end")
    job.wait_until("done")

    assert (job.attempts, job.rows, job.info) == ([1, 2], ["attempt 2"], None)
    assert (dropped.attempts, sent.attempts) == ([], [1])
    assert lab.driver.scan("unique:") == {}
    assert [worker.stock for worker in lab.admin.workers()] == [True]


def test_the_last_try_fails_for_good_and_calls_the_hook_once(lab):
    job = lab.dispatch(jobs.Doomed(secret="hunter2"))
    info = job.wait_until("failed")

    assert (job.attempts, job.rows, info.error) == ([1, 2], ["failed"], "ValueError: out of paper")
    assert [note.error for note in job.notes("failed")] == ["ValueError"]
    assert (lab.driver.scan("unique:"), lab.count("running")) == ({}, 0)
    assert lab.driver.link.redis.ttl(f"rq:job:{job.id}") > 50 * 365 * 86400
    assert "hunter2" not in lab.cli.processes[0].output


def test_a_chain_goes_on_and_a_result_is_kept(lab):
    lab.dispatch(Chain(jobs.Insert("step 1"), jobs.Insert("step 2")))
    assert lab.dispatch(jobs.Held()).finish().result == 1
    assert wait_for(lambda: lab.rows("step ")[1:]) == ["2"]


def test_a_hook_that_dies_with_its_process_is_left_as_a_failed_job(lab):
    job = lab.dispatch(jobs.BadHook(crash=True))
    job.wait_until("failed")
    StartedJobRegistry(connection=lab.driver.link.redis).cleanup(time.time() + 3600)
    assert lab.count("running") == 0
    assert "BadHook.failed" in [failed.title for failed in lab.admin.each("failed")]


def test_the_job_of_a_stock_worker_that_was_killed_is_rescued_by_ours(lab):
    job, redis = lab.dispatch(jobs.Held()), lab.driver.link.redis
    job.wait_for("start")
    lab.cli.processes[0].kill()
    with suppress(ProcessLookupError):  # The job has a process group of its own.
        os.kill(job.notes("start")[0].pid, signal.SIGKILL)
    (lease,) = redis.zrange("rq:wip:default", 0, -1)
    redis.zadd("rq:wip:default", {lease: 1})  # RQ's lease would last for 90 s.

    lab.work()
    assert job.finish().state == "done"
    assert job.attempts == [1, 2]
