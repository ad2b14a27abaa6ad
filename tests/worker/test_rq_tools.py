"""RQ's own programs, pointed at our queues while our worker runs."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from rq.job import Job
from rq.serializers import JSONSerializer

from tests.support import free_port, wait_for
from tests.worker import jobs


@pytest.fixture(scope="module")
def lab(lasting_lab):
    with lasting_lab("redis") as lab:
        lab.crew(1)
        yield lab


@pytest.fixture
def each_state(lab):
    failed = lab.dispatch(jobs.Doomed())
    failed.wait_for("failed")
    started = lab.dispatch(jobs.Held())
    started.wait_for("start")
    scheduled, queued = lab.dispatch(jobs.Quick(), delay=600), lab.dispatch(jobs.Quick())
    yield SimpleNamespace(queued=queued, started=started, scheduled=scheduled, failed=failed)

    # Looking has changed nothing.
    states = [job.state for job in (queued, started, scheduled, failed)]
    assert states == ["queued", "running", "delayed", "failed"]
    assert (started.finish().result, len(failed.notes("failed"))) == (1, 1)
    queued.wait_for("end")
    lab.admin.clear()
    lab.admin.forget([failed.id])


def rq(lab, command, *args):
    process = lab.cli.spawn("rq", command, "--url", lab.store.redis_url, *args)
    assert process.wait() == 0, str(process)
    return process.stdout


def test_rq_info_and_job_fetch_see_our_jobs_and_workers(lab, each_state):
    (worker,) = lab.admin.workers()
    wait_for(lambda: lab.driver.link.redis.hget(f"rq:worker:{worker.id}", "state") == b"busy")
    info = rq(lab, "info", "--raw")
    assert re.search(r"queue default 1, 1 executing, \d+ finished, 1 failed", info)
    assert f"worker {worker.id}" in info and "busy default" in info

    for status, job in vars(each_state).items():
        fetched = Job.fetch(job.id, lab.driver.link.redis, serializer=JSONSerializer)
        assert (fetched.get_status(), fetched.description) == (status, job.info.name)


def test_rq_dashboard_shows_our_jobs_and_workers(lab, each_state):
    port = free_port()
    address = ("--bind", "127.0.0.1", "--port", port, "--redis-url", lab.store.redis_url)
    dashboard = lab.cli.spawn("rq-dashboard", "--json", *address)

    def get(path):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/0/data/{path}.json") as response:
            return json.load(response)

    (queue,) = wait_for(lambda: get("queues"), explain=lambda: dashboard)["queues"]
    assert (queue["name"], queue["count"]) == ("default", 1)
    for registry, job in vars(each_state).items():
        listed = get(f"jobs/default/{registry}/8/asc/1")["jobs"]
        assert [entry["id"] for entry in listed] == [job.id]
    assert "ValueError: out of paper" in get(f"job/{each_state.failed.id}")["exc_info"]
    assert [worker["name"] for worker in get("workers")["workers"]] == [lab.admin.workers()[0].id]
    dashboard.kill()


def test_rq_requeue_gives_a_failed_job_fresh_tries(lab):
    job = lab.dispatch(jobs.Doomed())
    job.wait_for("failed")
    rq(lab, "requeue", "-S", "json", "--queue", "default", job.id)
    job.wait_for("failed", times=2)
    assert (job.attempts, job.state) == ([1, 2, 1, 2], "failed")
    lab.admin.forget([job.id])


def test_rq_suspend_holds_our_workers_until_rq_resume(lab):
    rq(lab, "suspend")
    job = lab.dispatch(jobs.Quick())
    # A worker's poll is what moves a delayed job to the queue, so this shows that it has looked.
    lab.dispatch(jobs.Quick(), delay=0.2).wait_until("queued")
    assert job.state == "queued"
    rq(lab, "resume")
    job.wait_for("end")
    lab.wait_until_idle()
