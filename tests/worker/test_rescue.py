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
