"""A worker claims many tiny jobs at once. None of them may suffer for its company."""

import pytest
import sqlalchemy as sa

from tests.support import wait_for
from tests.worker import jobs


def among_tiny_jobs(lab, job):
    """Enough go first for the claims to have grown. Returns the job and those right behind it."""
    lab.dispatch_many(jobs.Tiny() for _ in range(1500))
    sent = [lab.dispatch(each) for each in (job, *[jobs.Innocent()] * 5)]
    return sent[0], sent[1:]


@pytest.mark.stores("sqlite")
def test_a_slow_job_parks_neither_finished_nor_unstarted_jobs(lab):
    slow, behind = among_tiny_jobs(lab, jobs.Held())
    lab.dispatch_many(jobs.Tiny() for _ in range(2000))  # Some of these are claimed ahead.
    lab.work()
    slow.wait_for("start")
    wait_for(lambda: (lab.count("running"), lab.count("queued")) == (1, 2000 + len(behind)))
    assert [job.info.attempts for job in behind] == [0] * len(behind)


@pytest.mark.stores("sqlite")
def test_a_job_that_crashes_its_process_is_the_only_one_to_lose_tries(lab):
    poison, behind = among_tiny_jobs(lab, jobs.Crashing())
    lab.cli.run("work", "--stop-when-empty", "--quiet", "--tries", "1")

    assert lab.driver.counts() == {"default": {"failed": 1}}
    assert poison.attempts == [1, 2]
    assert [job.attempts for job in behind] == [[1]] * len(behind)


@pytest.mark.stores("redis")
def test_a_job_that_kills_whole_workers_is_the_only_one_to_lose_tries(lab):
    poison, behind = among_tiny_jobs(lab, jobs.Fatal())
    # It shares its first claim, so nobody knows who is guilty. Alone, it uses up its one try.
    while lab.cli.run(
        "work", "--stop-when-empty", "--quiet", "--tries", "1", check=False
    ).returncode:
        assert len(poison.attempts) in (1, 2)

    assert lab.driver.counts() == {"default": {"failed": 1}}
    assert (poison.state, poison.rows) == ("failed", ["failed"])
    assert [job.attempts for job in behind] == [[1]] * len(behind)


@pytest.mark.stores("sqlite", "redis")
def test_finished_jobs_leave_nothing_behind(lab):
    lab.dispatch_many(jobs.Tiny() for _ in range(4000))
    lab.dispatch_many(jobs.Numbered(number) for number in range(500))
    lab.cli.run("work", "--stop-when-empty", "--quiet")

    assert lab.driver.counts() == {}
    if lab.store.redis_url:
        redis = lab.driver.link.redis
        stored = redis.dbsize() + redis.hlen("rq:fq:records")
    else:
        with lab.driver.link.app_engine.connect() as connection:
            counts = (sa.select(sa.func.count()).select_from(t) for t in lab.driver.tables)
            stored = sum(map(connection.scalar, counts))
    assert stored < 30
