"""Priorities and fair keys, while RQ's own tools use the same list."""

import random

import pytest
from rq import SimpleWorker
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer

from tests.drivers.ranks import claim, drain, ids, keys, move, push
from tests.drivers.rq.helpers import commands_during, rq_queue

pytest_plugins = ["tests.support.site_fixtures"]

LIST = "rq:queue:default"


def keys_of_lines(site):
    names = ("ranked", "line", "turns", "slot-of", "due-of", "key-sizes")
    return [key for name in names for key in site.redis.keys(f"rq:fq:{name}*")]


def searches(site):
    stats = site.redis.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("lpos", "lrem"))


def test_rq_sees_exactly_the_jobs_that_wait(site):
    sent = push(site.driver, "aaaa--bb") + push(site.driver, "c", 5)
    assert rq_queue(site).job_ids == sent
    taken = ids(claim(site.driver, 4))
    assert sorted(rq_queue(site).job_ids + taken) == sent
    drain(site.driver)
    assert keys_of_lines(site) == []


def test_a_stock_worker_takes_the_jobs_as_they_came_and_leaves_no_lines(site, monkeypatch):
    order = []
    monkeypatch.setattr("flask_queueing.stock.perform", lambda payload: order.append(payload))
    push(site.driver, "aab")
    push(site.driver, "c", 5)
    SimpleWorker([rq_queue(site)], connection=site.redis, serializer=JSONSerializer).work(True)
    assert [payload["args"]["fair_key"] for payload in order] == list("aabc")
    site.driver.purge()
    assert keys_of_lines(site) == []


def test_no_claim_or_cancel_searches_the_list_or_grows_with_it(site):
    def cost(backlog):
        sent = push(site.driver, "a" * backlog + "-" * backlog + "b" * backlog)
        claim(site.driver, 10)
        move(site.driver, site.driver.jobs(sent[-5:]).values(), None)
        return commands_during(site, lambda: claim(site.driver, 9))

    before = searches(site)
    assert cost(100) > 0.8 * cost(1500)
    assert searches(site) == before


def test_a_queue_that_rq_has_emptied_starts_afresh(site):
    push(site.driver, "ab" * 700)
    rq_queue(site).empty()
    sent = push(site.driver, "-c")
    assert sorted(ids(drain(site.driver))) == sent
    assert keys_of_lines(site) == []


def test_slots_recover_after_rq_has_removed_many_jobs(site):
    first = push(site.driver, "a" * 400)
    push(site.driver, "b" * 200)
    for job_id in first[1:200]:
        RqJob.fetch(job_id, site.redis, JSONSerializer).delete()
    before = searches(site)
    jobs = drain(site.driver, 50)
    assert len(jobs) == 401 and keys(jobs[:200]).count("b") in range(98, 103)
    assert searches(site) - before <= 3


def test_plain_jobs_leave_the_lines_behind_once_the_others_are_gone(site):
    plain = push(site.driver, "-" * 500)
    urgent = push(site.driver, "-", 1)
    assert ids(claim(site.driver, 200)) == urgent + plain[:199]
    assert ids(claim(site.driver, 150)) == plain[199:349]
    assert keys_of_lines(site) == []
    assert ids(drain(site.driver, 50)) == plain[349:]


@pytest.mark.parametrize("seed", range(4))
def test_whatever_others_do_to_the_list_each_job_is_claimed_once(site, seed):
    chance, driver, redis, waiting = random.Random(seed), site.driver, site.redis, set()

    def dispatch():
        some = chance.choices("ab-", k=chance.randint(1, 40))
        waiting.update(push(driver, some, chance.choice([0, 0, 0, 1, -1])))

    def work():
        jobs = claim(driver, chance.choice([1, 5, 30]))
        assert jobs and len({*ids(jobs)} & waiting) == len(jobs)
        done = chance.randint(0, len(jobs))
        waiting.difference_update(ids(jobs[:done]))
        move(driver, jobs[done:], "queued", front=True)

    def cancel():
        waiting.remove(job_id := chance.choice(sorted(waiting)))
        move(driver, driver.jobs([job_id]).values(), None)

    def pop():  # A stock worker changes the status only a moment later.
        waiting.remove(redis.lpop(LIST).decode())

    def delete():
        waiting.remove(job_id := chance.choice(sorted(waiting)))
        RqJob.fetch(job_id, redis, JSONSerializer).delete()

    def requeue():
        redis.lrem(LIST, 1, job_id := chance.choice(sorted(waiting)))
        chance.choice([redis.lpush, redis.rpush])(LIST, job_id)

    for _ in range(250):
        steps = [dispatch, work, work, work, cancel, pop, delete, requeue]
        chance.choice(steps if waiting else [dispatch])()
        assert sorted(rq_queue(site).job_ids) == sorted(waiting)
    assert sorted(ids(drain(driver, 7))) == sorted(waiting)
    driver.purge()
    assert keys_of_lines(site) == []
