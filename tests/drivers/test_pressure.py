"""Stores that hold more than is comfortable."""

import os
from pathlib import Path

import pytest

from flask_queueing.drivers.base import CLAIM_BYTES
from flask_queueing.errors import StoreUnavailable
from flask_queueing.format.presence import WORKER, WorkerInfo
from flask_queueing.worker.heartbeat import Heartbeat, StoreUptime
from flask_queueing.worker.rescue import Rescuer
from tests.cli.helpers import announce_worker
from tests.support.site import Say, db, everywhere
from tests.worker import jobs
from tests.worker.lab import Lab

pytest_plugins = ["tests.support.site_fixtures"]


@everywhere
def test_a_claim_of_large_payloads_is_cut_short_and_the_rest_keep_their_order(site):
    ids = [Say("x" * (CLAIM_BYTES // 3)).dispatch().id for _ in range(5)]

    assert [job.id for job in site.claim(500)] == ids[:3]
    assert [job.id for job in site.claim(500)] == ids[3:]


@pytest.mark.stores("redis")
@pytest.mark.private_server
def test_a_full_redis_refuses_new_jobs_and_lets_a_worker_empty_it(store, tmp_path):
    with Lab(store, tmp_path, QUEUE_OUTBOX=False) as lab:
        waiting = [lab.dispatch(jobs.Writer(), delay=delay) for delay in (0, 0.01)]
        lab.driver.link.redis.config_set("maxmemory", 1)

        with pytest.raises(StoreUnavailable, match="maxmemory"):
            lab.dispatch(jobs.Writer())
        lab.cli.run("work", "--stop-when-empty")

        assert [(job.attempts, job.state) for job in waiting] == [([1], "done")] * 2


def test_a_worker_of_the_first_release_lives_while_it_touches_its_file(site):
    """SQLite's lock is unfair, so its heartbeats can starve."""
    announce_worker(site.driver, id="starved", seen=site.driver.now() - 60)
    other = Heartbeat(site.driver, 10, [], lambda info: None)
    other.uptime = StoreUptime(since=0, last=site.driver.now())
    rescuer, sign = Rescuer(site.setup, other), Path(f"{db.engine.url.database}-worker-starved")

    sign.touch()
    rescuer.run()
    assert [worker.id for worker in site.admin.workers()] == ["starved"]

    os.utime(sign, (site.driver.now() - 11,) * 2)
    rescuer.run()
    assert site.driver.get(WORKER + "starved", WorkerInfo).dead
    assert not sign.exists()
