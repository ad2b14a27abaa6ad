"""The order that `drivers/lines.py` promises, on every driver."""

import time
from collections import Counter

import pytest

from flask_queueing.drivers.base import CLAIM_BYTES, FairKeys
from flask_queueing.drivers.memory import MemoryDriver
from flask_queueing.format.payload import encode
from flask_queueing.format.status import JobStatus
from tests.drivers.ranks import assert_turns_are_taken, claim, drain, ids, keys, move, push
from tests.support import STORES, wait_for
from tests.support.site import at_once

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.fixture(params=["memory", *STORES])
def driver(request, make_site):
    return MemoryDriver() if request.param == "memory" else make_site(request.param).driver


def wait_until_due(driver, job_id):
    def is_due():
        driver.poll()  # Redis queues the delayed jobs that are due here.
        return driver.jobs([job_id])[job_id].state == "queued"

    wait_for(is_due)


def test_the_higher_priority_goes_first_and_then_the_older_job(driver):
    for limit in (1, 3, 500):
        priorities = [-1, 0, 1000, -1000, 7, 0, 7, -1]
        sent = [(-priority, *push(driver, "-", priority)) for priority in priorities]
        push(driver, "a", 1000, queue="default2")
        push(driver, "a", 1000, delay=60)
        assert ids(drain(driver, limit)) == [job_id for _, job_id in sorted(sent)]


def test_keys_take_turns_in_the_order_that_browse_shows(driver):
    for limit in (1, 4, 500):
        push(driver, "aaaaaaaa-----bbbcdd")
        push(driver, ["a", "a ", "A", "a", "سارا:🙂%" + "x" * 57], -1)
        shown, size = driver.browse("queued", 0, 100)
        assert driver.browse("queued", 5, 16) == (shown[5:21], 16)

        jobs = drain(driver, limit)
        assert (ids(jobs), size) == (shown, 24)
        assert_turns_are_taken(keys(jobs[:19]))
        assert_turns_are_taken(keys(jobs[19:]))
        for key in "a-b":
            own = [job.id for job in jobs[:19] if keys([job]) == [key]]
            assert own == sorted(own)
        assert driver.scan("") == driver.fair_keys(5) == driver.poll().waits == {}


def test_full_claims_go_round_many_keys(driver):
    tenants = [f"tenant {number}" for number in range(600)]
    push(driver, [*tenants, *tenants[:200] * 3, *["big"] * 300])
    claims = [claim(driver, 500) for _ in range(3)]
    assert list(map(len, claims)) == [500, 500, 500]
    assert_turns_are_taken(keys(job for jobs in claims for job in jobs))


@pytest.mark.parametrize("flood", ["a", "-"])
def test_a_key_gains_and_loses_nothing_by_flooding_or_by_being_idle(driver, flood):
    push(driver, flood * 1200)
    claim(driver, 20)
    push(driver, "b" * 10 + ("-" if flood == "a" else "a") * 10)
    assert sorted(Counter(keys(claim(driver)[0] for _ in range(9))).values()) == [3, 3, 3]


def test_new_keys_cannot_keep_a_round_from_ending(driver):
    push(driver, "aaa")
    served = []
    for number in range(40):
        push(driver, [f"order {number:03}"])
        served += keys(claim(driver))
    assert served.count("a") == 3


def test_a_higher_priority_does_not_disturb_the_turns_below_it(driver):
    push(driver, "aaabbbccc")
    jobs = []
    for _ in range(9):
        urgent = push(driver, "b", 5)
        assert ids(claim(driver)) == urgent
        jobs += claim(driver)
    assert_turns_are_taken(keys(jobs))


def test_a_job_keeps_its_rank_whichever_way_it_comes_back(driver):
    (urgent,) = push(driver, "a", 5, delay=0.01)
    push(driver, "-" * 10 + "b" * 10)
    wait_until_due(driver, urgent)
    ways = [
        lambda job: move(driver, [job], "delayed", delay=0.01, status=JobStatus(attempts=1)),
        lambda job: move(driver, [job], "queued", front=True),
        lambda job: move(driver, [job], "queued", front=True, status=JobStatus(solo=True)),
        lambda job: (
            move(driver, [job], "delayed", delay=600, label="wait:x"),
            driver.transact(lambda tx: tx.wake("wait:x", 1)),
        ),
        lambda job: (
            move(driver, [job], "failed"),
            move(driver, driver.jobs([job.id]).values(), "queued"),
        ),
    ]
    (job,) = claim(driver)
    for come_back in ways:
        come_back(job)
        wait_until_due(driver, urgent)
        (job,) = claim(driver)
        assert job.id == urgent
    assert driver.labels("") == {}


def test_a_job_that_comes_due_behind_a_flood_of_others_gets_the_next_turn(driver):
    push(driver, "a" * 1700, delay=0.01)
    push(driver, "b", delay=0.01)
    time.sleep(0.02)  # To look would put some of the jobs into their lines.
    assert sorted(keys(claim(driver) + claim(driver))) == ["a", "b"]


def test_a_retry_goes_behind_the_other_jobs_of_its_key(driver):
    first, second = push(driver, "aa")
    move(driver, claim(driver), "queued", status=JobStatus(attempts=1))
    assert ids(drain(driver)) == [second, first]


@pytest.mark.parametrize("limit", [3, 9])
def test_handing_jobs_back_costs_no_key_its_turn(driver, limit):
    push(driver, "abc-" * 8)
    started = []
    for _ in range(12):
        first, *others = claim(driver, limit)
        started.append(first)
        move(driver, others, "queued", front=True)
    assert keys(started) == keys(started[:4]) * 3
    assert len(set(keys(started))) == 4


def test_jobs_that_are_handed_back_do_not_hold_up_a_newcomer(driver):
    push(driver, "a" * 50)
    move(driver, claim(driver, 40), "queued", front=True)
    push(driver, "b")
    assert "b" in keys(claim(driver, 3))


def test_workers_at_once_share_the_turns_and_no_job(driver):
    push(driver, "a" * 60 + "b" * 60 + "-" * 60)
    claims = at_once(4, lambda _: [job for _ in range(6) for job in claim(driver, 2)])
    jobs = [job for some in claims for job in some]
    assert len(set(ids(jobs))) == 48
    assert Counter(keys(jobs)) == {"a": 16, "b": 16, "-": 16}


def test_a_claim_of_large_jobs_is_small_and_skips_no_turn(driver):
    push(driver, "abc", args=encode("x" * (CLAIM_BYTES // 2)))
    assert [len(claim(driver, 10)) for _ in range(3)] == [2, 1, 0]


def test_counts_waits_and_searches_cover_ranked_jobs(driver):
    (oldest,) = push(driver, "a", -5)
    time.sleep(0.05)
    push(driver, "aabbbbc--")
    push(driver, "a", 9)
    later = [*push(driver, "d", delay=100), *push(driver, "-", delay=200)]
    later += push(driver, "-", 3, delay=300)
    push(driver, "e", queue="other", delay=500)
    push(driver, "-", queue="plain")
    claim(driver)

    assert driver.counts() == {
        "default": {"queued": 10, "delayed": 3, "running": 1},
        "other": {"delayed": 1},
        "plain": {"queued": 1},
    }
    assert driver.fair_keys(2) == {"default": FairKeys({"b": 4, "a": 3}, 3)}
    age = driver.now() - driver.jobs([oldest])[oldest].due
    waits = driver.poll().waits
    assert waits["default"] <= -age + 0.001 and 400 < waits["other"] <= 500.001
    assert driver.browse("delayed", 0, 3) == (later, 3)
    assert driver.browse("delayed", 1, 9, queue="default") == (later[1:], 2)
    found, size = driver.browse("queued", 0, 100)
    assert (keys(driver.jobs(found).values()).count("b"), size) == (4, 11)
    assert driver.browse("queued", 9, 1) == ([oldest], 1)
    assert driver.browse("queued", 10, 5)[1] == 1


def test_cancelled_jobs_leave_their_lines(driver):
    sent = push(driver, "-ab" * 4)
    gone = [*sent[1::3], sent[3], sent[5], *push(driver, "c", delay=60)]
    move(driver, driver.jobs(gone[:3]).values(), "cancelled", delay=60)
    move(driver, driver.jobs(gone[3:]).values(), None)
    assert driver.fair_keys(5) == {"default": FairKeys({"b": 3}, 1)}
    assert driver.counts() == {"default": {"queued": 6, "cancelled": 3}}
    assert sorted(ids(drain(driver))) == sorted({*sent} - {*gone})
