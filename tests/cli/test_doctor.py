"""The states that an operator can be left in, beyond those of `test_checks`."""

import time

from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.drivers.base import Move, Risk
from flask_queueing.format.status import JobStatus
from flask_queueing.jobs.schedule import Schedule
from tests.cli.helpers import announce_worker, queue_hold
from tests.support.site import Say, on

pytest_plugins = ["tests.support.site_fixtures"]


def problems(cli):
    return {finding["check"]: finding["problem"] for finding in cli.json("doctor")}


@on("sqlite", "redis")
def test_jobs_of_a_dead_worker_need_a_live_one(site, cli):
    Say().dispatch()
    site.driver.claim("default", 1, "gone.0-0.0")
    assert "hold 1 job" in problems(cli)["abandoned"]
    announce_worker(site.driver, queues=["other"])
    assert not problems(cli)


@on("sqlite", "redis")
def test_jobs_of_an_unknown_class(site, cli):
    announce_worker(site.driver)
    queue_hold(site, "gate")
    assert "no class for at least 1 waiting job of hold" in problems(cli)["unknown-job"]

    (job,) = site.claim(1)
    site.driver.transact(lambda tx: tx.move(Move(job, "delayed", JobStatus(unknown_since=1), 60)))
    assert "Workers have put off" in problems(cli)["unknown-job"]


def test_a_schedule_that_is_overdue_or_too_far_off(site, cli):
    schedule = Schedule.define(Say(), None, "UTC", 60, None)
    site.runtime.registered.schedules[schedule.key] = schedule

    def with_slot_in(seconds):
        site.driver.transact(lambda tx: tx.put(schedule.key, time.time() + seconds))
        return problems(cli).get("schedule", "")

    assert not problems(cli) and not with_slot_in(30)
    assert "overdue" in with_slot_in(-3600)
    assert "later than its rule allows" in with_slot_in(86400)


@on("redis")
def test_on_redis_the_apps_tables_are_examined_too(site, cli, monkeypatch):
    tables = site.runtime.connections.app_tables
    tables.transact(lambda tx: tx.put("outbox:0", "nonsense"))
    Outbox(site.runtime.connections.get("redis")).waiting(1)
    monkeypatch.setattr(tables, "risks", lambda: [Risk("tables", "At risk.", "Mend it.")])

    assert problems(cli).keys() == {"damaged-outbox", "tables"}
