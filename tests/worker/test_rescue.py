"""Real workers come back from an outage in any order. Here the worst order is forced."""

import time

import pytest

from flask_queueing.worker.heartbeat import Heartbeat
from flask_queueing.worker.rescue import Rescuer
from tests.support import wait_for
from tests.worker import jobs

LEASE = 1


@pytest.mark.stores("sqlite", "redis")
def test_silence_counts_only_while_the_store_took_heartbeats(lab):
    holder, first_back = (Heartbeat(lab.driver, LEASE, [], lambda info: None) for _ in range(2))
    rescuer = Rescuer(lab.setup, first_back)
    job = lab.dispatch(jobs.Quick())
    assert holder.beat() and first_back.beat()
    lab.driver.claim("default", 1, f"{holder.id}.0-0.0")

    time.sleep(LEASE * 1.1)  # Nobody is heard, as in an outage.
    with lab.app.app_context():
        first_back.beat()
        assert (rescuer.run(), job.state) == ([], "running")
        wait_for(lambda: first_back.beat() and rescuer.run())

    assert (job.state, job.info.attempts) == ("queued", 1)
    assert not holder.beat()


@pytest.mark.stores("sqlite", "redis")
def test_workers_that_each_live_for_less_than_a_lease_still_rescue(lab):
    holder = Heartbeat(lab.driver, LEASE, [], lambda info: None)
    job = lab.dispatch(jobs.Quick())
    holder.beat()
    lab.driver.claim("default", 1, f"{holder.id}.0-0.0")

    def a_brief_worker_rescues():
        brief = Heartbeat(lab.driver, LEASE, [], lambda info: None)
        brief.beat()
        rescued = Rescuer(lab.setup, brief).run()
        brief.leave()
        return rescued

    with lab.app.app_context():
        wait_for(a_brief_worker_rescues)
    assert job.state == "queued"
