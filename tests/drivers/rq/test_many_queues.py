"""Queues that have been emptied cost nothing, and their next jobs are still found."""

import time

import pytest
from msgspec import Raw
from rq import Queue, RateLimit, Worker

from flask_queueing.drivers.base import Move
from flask_queueing.drivers.rq import RqDriver
from flask_queueing.format.payload import FORMAT, Payload
from flask_queueing.format.presence import WORKER, WorkerInfo
from tests.drivers.rq.helpers import commands_during, rq_queue
from tests.support.payloads import new_job

pytest_plugins = ["tests.support.site_fixtures"]


def use_queues(site, names, ending=None):
    """Run one job on each. It is deleted, or stays in the state `ending`."""
    driver = site.driver
    driver.push([new_job(Payload(FORMAT, "app:Job", Raw(b"{}")), queue=name) for name in names])
    jobs = [job for name in names for job in driver.claim(name, 1, "worker.0.0")]
    driver.transact(lambda tx: [tx.move(Move(job, ending, delay=600)) for job in jobs])
    assert driver.poll().waits == {}
    return jobs


def names(start, stop):
    return [f"tenant-{number:04}" for number in range(start, stop)]


def listed(site):
    return {queue.name for queue in Queue.all(site.redis)}


def announce(site, queues=()):
    worker = WorkerInfo("ours", "host", 1, list(queues), time.time(), time.time())
    site.driver.transact(lambda tx: tx.put(WORKER + worker.id, worker))
    site.driver.announce(worker, 60)


@pytest.mark.parametrize("ending", [None, "failed", "done"])
def test_an_idle_worker_sends_no_more_commands_for_more_emptied_queues(site, ending):
    driver = site.driver

    def idle_cost():
        chores = (driver.poll, driver.claimed, lambda: announce(site), driver.purge)
        for chore in chores:
            chore()
        return [commands_during(site, chore) for chore in chores]

    use_queues(site, names(0, 250), ending)
    before = idle_cost()
    use_queues(site, names(250, 750), ending)
    assert idle_cost() == before
    assert max(before[:3]) < 25
    assert len(listed(site)) == (750 if ending else 20)
    assert site.counts() == ({ending: 750} if ending else {})


def test_a_few_empty_queues_stay_in_rqs_list(site):
    use_queues(site, ["default", "mail"])
    site.driver.purge()
    assert listed(site) == {"default", "mail"}


def test_a_queue_is_forgotten_once_its_last_failed_job_is(site):
    jobs = use_queues(site, names(0, 30), "failed")
    site.admin.forget(job.id for job in jobs[20:])
    site.driver.purge()
    assert listed(site) == set(names(0, 20))


def test_plain_rq_is_heard_at_once_on_a_forgotten_queue_and_in_turn_on_a_resting_one(site):
    use_queues(site, names(0, 600), "failed")
    use_queues(site, ["forgotten"])
    assert "forgotten" not in listed(site)
    rq_queue(site, "forgotten").enqueue("app.function")
    assert list(site.driver.poll().waits) == ["forgotten"]

    for name in ("tenant-0000", "tenant-0300", "tenant-0599"):
        rq_queue(site, name).enqueue("app.function")
    assert [len(site.driver.poll().waits) for _ in range(3)][-1] == 4


def test_the_first_poll_of_a_process_misses_nothing(site):
    use_queues(site, names(0, 600), "failed")
    rq_queue(site, "tenant-0599").enqueue("app.function")
    fresh = RqDriver(site.url)
    assert list(fresh.poll().waits) == ["tenant-0599"]
    fresh.close()


def test_a_failed_job_that_is_retried_wakes_its_queue_at_once(site):
    jobs = use_queues(site, names(0, 600), "failed")
    site.admin.retry([jobs[0].id, jobs[-1].id])
    assert set(site.driver.poll().waits) == {"tenant-0000", "tenant-0599"}


def test_a_queue_that_rq_may_fill_without_listing_it_is_not_forgotten(site):
    use_queues(site, names(0, 20))
    Worker(["watched"], connection=site.redis).register_birth()
    use_queues(site, ["watched"])
    for name in ("first", "held back"):
        rq_queue(site, name).enqueue("app.function", rate_limit=RateLimit("api", 1))
    site.driver.poll()
    assert {"watched", "held back"} <= listed(site)


def test_a_queue_that_rq_deletes_hides_no_new_one(site):
    use_queues(site, ["old"])
    rq_queue(site, "old").delete()
    rq_queue(site, "new").enqueue("app.function")
    site.driver.purge()
    assert list(site.driver.poll().waits) == ["new"]


def test_rq_shows_our_worker_under_the_queues_that_it_serves_now(site):
    def shown_under(name):
        return [worker.name for worker in Worker.all(queue=rq_queue(site, name))]

    announce(site, ["mail", "later"])
    assert shown_under("mail") == ["ours"]
    use_queues(site, ["Mail", "other"])
    announce(site, ["mail", "later"])
    assert [name for name in ("mail", "Mail", "later", "other") if shown_under(name)] == [
        "Mail",
        "later",
    ]
    site.driver.retire("ours")
    assert site.redis.keys("rq:worker*") == []
