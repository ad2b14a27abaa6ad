"""The store's clock jumps. What it wrote before the jump is made by hand."""

import time

import pytest

from flask_queueing.format.presence import CONTROL, WORKER, Control, WorkerInfo
from flask_queueing.worker.heartbeat import Heartbeat, StoreUptime
from flask_queueing.worker.rescue import Rescuer
from tests.cli.helpers import announce_worker
from tests.support import wait_for
from tests.support.site import on
from tests.worker import jobs

pytest_plugins = ["tests.support.site_fixtures"]

HOUR, DAY, LEASE = 3600, 86400, 0.5


@pytest.mark.stores("sqlite")
def test_a_restart_from_the_future_stops_nobody_and_a_later_one_is_heard(lab):
    lab.driver.transact(lambda tx: tx.put(CONTROL, Control(restart=tx.now + HOUR)))
    worker = lab.work()
    lab.dispatch(jobs.Quick()).wait_for("end")
    assert "restart" not in lab.command("doctor").output

    lab.command("restart")
    assert worker.wait() == 0


def test_a_worker_of_the_first_release_hears_a_restart_after_the_clock_went_back(site):
    announce_worker(site.driver, started=time.time() + HOUR)
    (worker,) = site.admin.restart()
    assert site.admin.control().restart > worker.started


def rescuer_with_uptime(site, last):
    heartbeat = Heartbeat(site.driver, LEASE, [], lambda info: None)
    heartbeat.uptime = StoreUptime(since=0, last=last)
    return Rescuer(site.setup, heartbeat)


def is_dead(site):
    return site.driver.get(WORKER + "other", WorkerInfo).dead


@on("sqlite", "redis")
def test_a_worker_that_died_while_the_clock_was_ahead_is_unlisted_and_declared_dead(site):
    announce_worker(site.driver, id="other", seen=time.time() + DAY)
    assert site.admin.workers() == []

    rescuer = rescuer_with_uptime(site, last=site.driver.now())
    rescuer.run()
    assert not is_dead(site)  # Its next heartbeat may be about to come.
    wait_for(lambda: rescuer.run() or is_dead(site))


def test_a_rescuer_whose_last_beat_was_a_day_ahead_condemns_nobody(site):
    rescuer = rescuer_with_uptime(site, last=site.driver.now() + DAY)
    rescuer._heartbeat.retry_after = 60
    announce_worker(site.driver, id="other")
    rescuer.run()
    assert not is_dead(site)
