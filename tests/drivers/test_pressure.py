"""Stores that hold more than is comfortable."""

import pytest
from msgspec.structs import replace

from flask_queueing.drivers.base import CLAIM_BYTES
from flask_queueing.errors import StoreUnavailable
from flask_queueing.format.presence import WORKER, WorkerInfo
from flask_queueing.worker.heartbeat import Heartbeat, StoreUptime
from flask_queueing.worker.rescue import Rescuer
from tests.support.site import Say, everywhere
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


def test_a_worker_whose_heartbeats_starve_on_sqlite_lives_while_it_shows_a_sign(site):
    starved, other = (Heartbeat(site.driver, 10, [], lambda info: None) for _ in range(2))
    starved.beat()
    site.driver.transact(lambda tx: tx.put(WORKER + starved.id, silent(tx, starved.id)))
    other.uptime = StoreUptime(since=0, last=site.driver.now())
    rescuer = Rescuer(site.setup, other)

    site.driver.show_life(starved.id)
    rescuer.run()
    assert not site.driver.get(WORKER + starved.id, WorkerInfo).dead

    other.uptime.last += 11
    rescuer.run()
    assert site.driver.get(WORKER + starved.id, WorkerInfo).dead
    assert site.driver.last_sign_of(starved.id) == 0


def silent(tx, worker_id):
    return replace(tx.get(WORKER + worker_id, WorkerInfo), seen=tx.now - 60)
