"""Jobs with RQ's own options when our code moves them, and jobs that a stock worker leaves."""

from datetime import timedelta

import pytest
from rq import RateLimit, Retry, Worker
from rq.job import Dependency
from rq.serializers import JSONSerializer

from flask_queueing import Chain, stock
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.drivers.rq import follow_ups, leases
from flask_queueing.errors import WorkerLost
from flask_queueing.format.outcomes import Ending
from flask_queueing.worker.heartbeat import Heartbeat
from flask_queueing.worker.rescue import Rescuer
from tests.drivers.rq.helpers import findings, rq_queue
from tests.support import wait_for
from tests.support.site import Say, Solo, ran

pytest_plugins = ["tests.support.site_fixtures"]

ONE_AT_A_TIME = RateLimit("api", 1)


@pytest.fixture
def queue(site):
    return rq_queue(site)


def crash(site):
    """Claim the next job, and settle it as its supervisor would if its process died."""
    (job,) = site.claim()
    return site.settle(job, Ending(Attempt(site.setup, job).decide(WorkerLost("It died."))))


def statuses(*jobs):
    return [job.get_status().value for job in jobs]


def test_delayed_jobs_that_come_due_obey_their_rate_limit(site, queue):
    due = timedelta(seconds=-1)
    jobs = [
        queue.enqueue_in(due, "app.call", rate_limit=ONE_AT_A_TIME, job_id=name) for name in "abc"
    ]
    assert [job.id for job in site.claim(10)] == ["a"]
    assert statuses(*jobs) == ["started", "rate_limited", "rate_limited"]


def test_a_delayed_job_that_asked_for_the_front_gets_it(site, queue):
    queue.enqueue("app.call")
    urgent = queue.enqueue_in(timedelta(seconds=-1), "app.call", at_front=True)
    assert site.claim()[0].id == urgent.id


@pytest.mark.parametrize("retry", [None, Retry(max=1)], ids=["for good", "to be retried"])
def test_a_crash_frees_the_slot_and_the_job_waits_for_it_again(site, queue, retry):
    first = queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME, retry=retry)
    second = queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME)
    crash(site)
    assert statuses(second) == ["queued"]

    assert site.admin.run_now([first.id]) or site.admin.retry([first.id])
    assert statuses(first, second) == ["rate_limited", "queued"]


@pytest.mark.parametrize("action", ["cancel", "clear"])
def test_a_job_that_an_operator_removes_frees_its_slot(site, queue, action):
    first, second = (queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME) for _ in range(2))
    assert site.admin.cancel([first.id]) if action == "cancel" else site.admin.clear()
    assert queue.get_job_ids() == [second.id]


@pytest.mark.parametrize("settler_dies", [False, True])
def test_a_crash_releases_the_dependents_that_allow_it(site, queue, monkeypatch, settler_dies):
    parent = queue.enqueue("app.call")
    lenient = queue.enqueue("app.call", depends_on=Dependency([parent], allow_failure=True))
    strict = queue.enqueue("app.call", depends_on=parent)
    with monkeypatch.context() as patch:
        if settler_dies:
            patch.setattr(follow_ups, "run", lambda link: False)
        crash(site)
    assert [job.id for job in site.claim(10)] == [lenient.id]
    assert statuses(parent, strict) == ["failed", "deferred"]


def test_what_a_process_left_between_two_of_rqs_steps_is_finished(site, queue):
    parent = queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME)
    limited = queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME)
    dependent = queue.enqueue("app.call", depends_on=parent)
    queue.remove(parent)
    parent.set_status("finished")
    queue.move_dependents_to_ready(parent)

    site.driver.purge()
    assert {job.id for job in site.claim(10)} == {limited.id, dependent.id}


def test_a_failure_lasts_as_long_as_its_failure_ttl(site, queue):
    brief, lasting = (queue.enqueue("app.call", failure_ttl=ttl) for ttl in (1, -1))
    assert [crash(site), crash(site)] == ["failed"] * 2
    wait_for(lambda: site.admin.find(brief.id) is None)
    assert site.counts() == {"failed": 1}

    site.driver.purge()
    assert [job.id for job in site.jobs("failed")] == [lasting.id]
    assert site.redis.zcard("rq:failed:default") == 1
    wait_for(lambda: site.redis.keys(f"*{brief.id}*") == [])


class StockWorker:
    """Takes RQ's own steps towards running the next job, and stops before the job's code."""

    STEPS = ("popped", "leased", "started")

    def __init__(self, queue, until="started"):
        self.queue = queue
        self.worker = Worker([queue], serializer=JSONSerializer)
        self.worker.register_birth()
        job, _ = queue.dequeue_any([queue], None, queue.connection, serializer=JSONSerializer)
        self.job = job
        if until != "popped":
            self.worker.prepare_execution(job)
        if until == "started":
            self.worker.prepare_job_execution(job, remove_from_intermediate_queue=True)

    def let_leases_end(self):
        redis, key = self.queue.connection, self.queue.started_job_registry.key
        redis.delete(self.worker.key)
        for member in redis.zrange(key, 0, -1):
            redis.zadd(key, {member: 1})


def rescue(site):
    heartbeat = Heartbeat(site.driver, 10, [], lambda info: None)
    heartbeat.beat()
    Rescuer(site.setup, heartbeat).run()
    heartbeat.leave()


@pytest.mark.parametrize("step", StockWorker.STEPS)
def test_a_stock_workers_job_is_rescued_once_it_is_dead_and_never_before(site, queue, step):
    handle = Solo().dispatch()
    worker = StockWorker(queue, until=step)
    rescue(site)
    assert site.hurry() == []

    worker.let_leases_end()
    # Looking is enough to put a job that had not started back in its queue.
    assert findings(site).keys() == {"abandoned" if step == "started" else "unserved"}
    rescue(site)
    site.hurry()
    assert (ran, handle.state, site.counts()) == (["hello"], "done", {})
    assert site.driver.scan("unique:") == {}


class Kept(Say):
    keep_for = 600


@pytest.mark.parametrize("first", [Say, Kept])
def test_a_job_that_ended_just_before_its_stock_worker_died_ends_once(
    site, queue, monkeypatch, first
):
    Chain(first(1), Say(2), Say(3)).dispatch()
    worker = StockWorker(queue)
    monkeypatch.setattr(stock, "_runtime", lambda: site.runtime)
    worker.job.perform()
    worker.let_leases_end()
    rescue(site)
    site.hurry()
    assert ran == [1, 2, 3]
    assert site.counts() == ({"done": 1} if first is Kept else {})


def test_a_job_that_outlives_its_stock_worker_keeps_its_lease(site, queue, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_EVERY", 0.01)
    handle = Solo().dispatch()
    StockWorker(queue).let_leases_end()
    with leases.renewed(site.driver.link, handle.id, "default"):
        wait_for(lambda: not queue.started_job_registry.get_expired_job_ids())
    rescue(site)
    assert (handle.state, site.driver.claimed()) == ("running", {})


def test_a_plain_job_of_a_dead_stock_worker_fails_and_frees_its_slot(site, queue):
    first, second = (queue.enqueue("app.call", rate_limit=ONE_AT_A_TIME) for _ in range(2))
    StockWorker(queue).let_leases_end()
    rescue(site)
    assert statuses(first, second) == ["failed", "queued"]


def test_an_old_lease_does_not_take_a_job_that_runs_again(site, queue):
    handle = Solo().dispatch()
    StockWorker(queue)
    site.redis.zadd(queue.started_job_registry.key, {f"{handle.id}:earlier": 1})
    rescue(site)
    assert (handle.state, site.counts()) == ("running", {"running": 1})
