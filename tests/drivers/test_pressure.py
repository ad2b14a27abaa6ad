"""Stores that hold more than is comfortable."""

import pytest

from flask_queueing.drivers.base import CLAIM_BYTES
from flask_queueing.errors import StoreUnavailable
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
    with Lab(store, tmp_path) as lab:
        waiting = [lab.dispatch(jobs.Writer(), delay=delay) for delay in (0, 0.01)]
        lab.driver.link.redis.config_set("maxmemory", 1)

        with pytest.raises(StoreUnavailable, match="maxmemory"):
            lab.dispatch(jobs.Writer())
        lab.cli.run("work", "--stop-when-empty")

        assert [(job.attempts, job.state) for job in waiting] == [([1], "done")] * 2
