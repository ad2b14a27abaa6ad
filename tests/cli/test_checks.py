import socket
import time

import pytest
import redis
import sqlalchemy as sa

from flask_queueing.dispatch import outbox
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.format.presence import ShownJob
from tests.cli.helpers import Commands, announce_worker, queue_hold
from tests.support import wait_for
from tests.support.site import Say, Site, db, on

pytest_plugins = ["tests.support.site_fixtures"]

on_both = on("sqlite", "redis")


def findings(cli):
    return {finding["check"]: finding for finding in cli.json("doctor")}


@on_both
def test_health_needs_a_live_worker(site, cli):
    announce_worker(site.driver, seen=time.time() - 60)
    assert "Start `flask queue work" in cli.error("health")
    assert cli.json("health")["healthy"] is False
    assert "Healthy" in cli("health", "--store-only")

    announce_worker(site.driver, queues=["mail"])
    assert cli.json("health", "--queue", "Mail")["healthy"] is True
    assert "is serving reports" in cli.error("health", "--queue", "mail,reports")
    assert socket.gethostname() in cli.error("health", "--local")

    announce_worker(site.driver, host=socket.gethostname())
    assert "1 live worker" in cli("health", "--local", "--queue", "reports")


@pytest.mark.stores("redis", "postgresql")
@pytest.mark.private_server
def test_health_follows_a_store_that_is_restarted(store, queue_cli, project, tmp_path, request):
    request.addfinalizer((site := Site(store.settings)).close)
    cli = Commands(site)
    cli("migrate")
    worker = queue_cli("shop", store.env, cwd=project).work()
    worker.wait_for_output("is listening")

    for _ in range(3):
        wait_for(lambda: cli.run("health", "--local").exit_code == 0)
        store.server.stop()
        assert "is not available" in cli.error("health")
        assert "store" in findings(cli)
        store.server.start()
    wait_for(lambda: cli.run("health").exit_code == 0)
    queue_hold(site, tmp_path / "after").touch()
    worker.wait_for_output("ends after")


@on_both
def test_doctor_finds_a_queue_that_no_worker_serves(site, cli):
    assert cli("doctor") == "Found no problems.\n"
    announce_worker(site.driver, queues=["default"])
    Say().dispatch()
    Say().dispatch(queue="mail")

    result = cli.run("doctor")
    problem, fix, total = result.output.splitlines()
    assert (result.exit_code, total) == (1, "Found 1 problem.")
    assert "The queue mail" in problem
    assert f"flask queue work {site.runtime.settings.connection} --queue mail" in fix
    announce_worker(site.driver)
    assert not findings(cli)


def test_doctor_finds_jobs_behind_a_pause(site, cli):
    announce_worker(site.driver)
    cli("pause", "default")
    assert not findings(cli)
    Say().dispatch()

    cli(*findings(cli)["paused"]["fix"].split("`")[1].split()[2:])
    assert not findings(cli)


@on_both
def test_doctor_finds_workers_from_before_the_last_restart(site, cli):
    job = ShownJob("abc", "Say", "default", 0)
    announce_worker(site.driver, id="old", started=time.time() - 60, jobs=[job])
    assert not findings(cli)
    cli("restart")
    announce_worker(site.driver, id="new", started=time.time() + 1)

    (finding,) = cli.json("doctor")
    assert "Worker old started before" in finding["problem"]
    assert "flask queue cancel abc" in finding["fix"]


@pytest.mark.parametrize(("now", "before"), [("redis", "database"), ("database", "redis")])
def test_doctor_finds_jobs_left_on_the_other_connection(make_site, now, before):
    site = make_site("redis", QUEUE_CONNECTION=now)
    site.runtime.packages, cli = set(), Commands(site)
    Say().dispatch(connection=before, delay=60)

    assert f"`flask queue work {before}`" in findings(cli)["stranded"]["fix"]
    announce_worker(site.runtime.driver(before))
    assert not findings(cli)


def test_doctor_finds_a_schema_that_is_behind(make_site, tmp_path):
    cli = Commands(make_site(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/own"))
    for kind, name in (("INDEX", "ix_queue_jobs_next"), ("TABLE", "queue_records")):
        db.session.execute(sa.text(f"DROP {kind} {name}"))
        db.session.commit()

        (finding,) = cli.json("doctor")
        assert name in finding["problem"]
        assert finding["fix"] == "Run `flask queue migrate`."
        cli("migrate")
        assert not findings(cli)


@on("redis")
def test_doctor_finds_a_stuck_outbox(site, cli, monkeypatch):
    Outbox(site.runtime.connections.get("redis")).put([])
    assert not findings(cli)  # Its dispatcher may be about to forward it.

    monkeypatch.setattr(outbox, "new_id", lambda: f"{(time.time_ns() // 1000) - 600 * 10**6:013x}0")
    Outbox(site.runtime.connections.get("redis")).put([])
    assert "waited in the outbox for 10" in findings(cli)["outbox"]["problem"]


@pytest.mark.stores("redis")
@pytest.mark.private_server
def test_doctor_finds_a_redis_that_can_lose_jobs(store, request):
    request.addfinalizer((site := Site(store.settings)).close)
    cli = Commands(site)
    cli("migrate")
    assert not findings(cli)

    with redis.Redis.from_url(store.redis_url) as client:
        client.config_set("maxmemory-policy", "allkeys-lru", "appendonly", "no")
        client.set("rq:suspended", 1)
    found = findings(cli)
    assert "maxmemory-policy noeviction" in found["eviction"]["fix"]
    assert "appendonly yes" in found["persistence"]["fix"]
    assert "rq resume" in found["paused"]["fix"]
