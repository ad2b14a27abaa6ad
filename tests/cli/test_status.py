import json
import signal

import pytest

from tests.cli.helpers import Commands, announce_worker, fail
from tests.monitoring.helpers import overdue, record
from tests.support import free_port, wait_for
from tests.support.site import Say, Site, everywhere, on

pytest_plugins = ["tests.support.site_fixtures"]


@everywhere
def test_counts_and_the_two_figures_per_queue_and_per_job(site, cli):
    fail(site)
    Say().dispatch(delay=600)
    overdue(site, 300, "emails")
    record(site.driver, 3, waited=2)
    record(site.driver, 1, "failed", waited=2)
    announce_worker(site.driver, queues=["default"], seen=site.driver.now() + 600)

    status = cli.json("status")
    default, emails = status["queues"]
    assert (default["counts"]["delayed"], default["counts"]["failed"]) == (1, 1)
    assert (default["failure_share"], default["workers"], default["unserved"]) == (0.25, 1, False)
    assert default["wait_p50"] == pytest.approx(2, rel=0.25)
    assert (emails["counts"]["queued"], emails["wait_p95"], emails["unserved"]) == (1, None, True)
    mail, say = status["jobs"]
    assert (mail["name"], mail["failure_share"], mail["oldest_waiting"]) == ("Mail", 0.25, None)
    assert min(say["oldest_waiting"], emails["oldest_waiting"]) >= 300
    assert {alert["name"] for alert in status["alerts"]} == {"queue_unserved", "wait_too_long"}

    lines = [" ".join(line.split()) for line in cli("status", "--period", "Week").splitlines()]
    assert "1 worker. Figures are for the last week." in lines[0]
    assert lines[3].startswith("default 0 1 0 1 1 ")
    assert lines[3].endswith(" 25% 4")
    assert "emails, and no worker serves it" in lines[-1]


def test_an_empty_store_and_a_paused_queue(site, cli):
    assert "No jobs yet." in cli("status")
    site.admin.pause(["emails"])
    assert "emails (paused)" in cli("status")


@pytest.mark.parametrize("flags", [(), ("--json",), ("--watch",)])
def test_a_broken_set_up_is_one_line(flags, tmp_path, request):
    def error(**settings):
        site = Site({"SQLALCHEMY_DATABASE_URI": f"sqlite:///{tmp_path}/empty"} | settings)
        request.addfinalizer(site.close)
        return Commands(site).error("status", *flags)

    redis = {"QUEUE_CONNECTION": "redis", "QUEUE_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    assert "flask queue migrate" in error()
    assert "flask queue migrate" in error(**redis)
    assert "QUEUE_REDIS_URL" in error(**redis, QUEUE_OUTBOX=False)
    postgresql = f"postgresql+psycopg://127.0.0.1:{free_port()}/shop"
    assert "SQLALCHEMY_DATABASE_URI" in error(SQLALCHEMY_DATABASE_URI=postgresql)


@on("redis")
def test_watch_prints_a_line_of_json_a_round_until_ctrl_c(site, shell):
    # A test run in a shell's background ignores Ctrl-C, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    watch = shell.start("status", "--watch", "--json", "--interval", "50ms")
    watch.wait_for_output("\n")
    Say().dispatch(queue="emails")
    wait_for(lambda: "emails" in watch.stdout)
    assert watch.stop(signal.SIGINT) == 0
    first, *_, last = map(json.loads, watch.stdout.splitlines())
    assert (first["queues"], last["queues"][0]["counts"]["queued"]) == ([], 1)
