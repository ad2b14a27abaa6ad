"""A Redis that answers, and says no."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

from flask_queueing import Job
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.drivers.rq import refusals
from flask_queueing.errors import QueueError, StoreUnavailable, StoreUnreachable
from flask_queueing.rules.settling import settle
from tests.drivers.rq.helpers import commands_during, findings, url_for_user
from tests.support import wait_for
from tests.support.site import Say, Solo, ran

pytest_plugins = ["tests.support.site_fixtures"]


class Stumble(Job):
    tries = 3

    def handle(self):
        raise RuntimeError("Not yet.")


class Mail(Say):
    queue = "mail"


def become_replica(client):
    client.execute_command("REPLICAOF", "127.0.0.1", client.info()["tcp_port"])  # of itself
    return lambda: client.execute_command("REPLICAOF", "NO", "ONE")


def set_to(name, value, default=0):
    def enter(client):
        client.config_set(name, value)
        return lambda: client.config_set(name, default)

    return enter


def fail_to_save(client):
    (obstacle := Path(client.config_get("dir")["dir"]) / "dump.rdb").mkdir()
    client.config_set("save", "3600 1000000")
    client.bgsave()
    wait_for(lambda: client.info()["rdb_last_bgsave_status"] == "err")
    return lambda: (obstacle.rmdir(), client.config_set("save", ""))


CONDITIONS = {
    "full": set_to("maxmemory", 1),
    "replicas": set_to("min-replicas-to-write", 1),
    "disk": fail_to_save,
    "read-only": become_replica,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_while_redis_takes_no_writes_jobs_wait_in_the_outbox_and_doctor_says_why(site, condition):
    assert findings(site) == {}
    recover = CONDITIONS[condition](site.redis)
    handles = [Say("plain").dispatch(), Solo("unique").dispatch()]
    assert [handle.state for handle in handles] == ["queued"] * 2
    assert findings(site)[condition].fix

    recover()
    assert site.counts() == {}
    outbox = Outbox(site.admin.connection)
    outbox.forward(outbox.waiting(10))
    site.work()
    assert ran == ["plain", "unique"]


@pytest.mark.parametrize(
    "error",
    [
        redis.BusyLoadingError("Redis is loading the dataset in memory"),
        redis.ResponseError("BUSY Redis is busy running a script. You can only call SCRIPT KILL."),
        redis.ResponseError(
            "Error running script (call to f_1): @user_script:9: @user_script: 9: "
            "-READONLY You can't write against a read only replica."
        ),
    ],
    ids=["loading", "busy", "as Redis 6.2 says it"],
)
def test_other_passing_refusals_certainly_had_no_effect(error):
    assert type(refusals.translate(error, "redis://host")) is StoreUnreachable


def test_a_user_with_no_channel_dispatches_and_polls_and_does_not_keep_asking(site, make_site):
    user = make_site("redis", QUEUE_REDIS_URL=url_for_user(site, "~*", "+@all"))
    Say().dispatch()
    assert user.work() == ["done"]
    assert "&rq:fq:wake" in findings(user)["channel"].fix

    def refused():
        return site.redis.info("commandstats")["cmdstat_subscribe"]["rejected_calls"]

    before, stop = refused(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        listening = pool.submit(user.driver.listen, ran.append, stop)
        wait_for(lambda: refused() > before)
        with pytest.raises(TimeoutError):
            listening.result(timeout=0.1)
        assert commands_during(site, stop.set) == 0
        assert listening.result() is None


def test_the_rights_that_an_error_suggests_are_enough(site, make_site):
    rights = refusals.fix_for_refusal("no permissions").split("`")[1].split()
    user = make_site("redis", QUEUE_REDIS_URL=url_for_user(site, *rights))
    Solo().dispatch()
    assert (user.work(), findings(user)) == (["done"], {})


def assert_is_no_outage(dispatch, match):
    with pytest.raises(QueueError, match=match) as raised:
        dispatch()
    assert not isinstance(raised.value, StoreUnavailable)


@pytest.fixture(params=["wrong type", "forbidden"])
def spoil(request, site, make_site):
    """`spoil(kind, queue)` gives a site that cannot use that key, though it can use the others."""

    def spoil(kind, queue):
        if request.param == "wrong type":
            site.redis.set(f"rq:{kind}:{queue}", "someone else's")
            return site
        others = [f"~rq:[^{kind[0]}]*", f"~rq:{kind[0]}[^{kind[1]}]*", "~rq:queues"]
        others += [f"~rq:{kind}:[^{queue[0]}]*", f"~rq:{kind[:-1]}[^{kind[-1]}]*"]
        return make_site("redis", QUEUE_REDIS_URL=url_for_user(site, *others, "&*", "+@all"))

    return spoil


def test_a_job_whose_outcome_redis_will_never_take_fails_and_the_others_go_on(spoil):
    site = spoil("scheduled", "default")
    stumbling, fine = Stumble().dispatch(), Say().dispatch()
    settle(site.driver, [(job, site.attempt(job)) for job in site.claim(2)])

    assert (stumbling.state, fine.state, site.counts()) == ("failed", "done", {"failed": 1})
    assert "refused" in site.admin.find(stumbling.id).error
    assert "rq:scheduled:default" in findings(site)["keys"].problem


def test_a_queue_that_cannot_be_used_refuses_its_jobs_whole_and_stops_no_other(site, spoil):
    Mail().dispatch(delay=0.001)
    site = spoil("queue", "mail")
    assert_is_no_outage(lambda: site.queue.dispatch_many([Solo(), Mail()]), "refused")
    assert site.driver.scan("unique:") == {}

    Say("other").dispatch()
    assert (site.work(), ran, site.driver.claimed()) == (["done"], ["other"], {})
    assert site.driver.claim("mail", 1, "worker.0.0") == []
    assert "rq:queue:mail" in findings(site)["keys"].problem


def test_a_job_whose_key_was_overwritten_does_not_block_its_queue(site):
    site.redis.set(f"rq:job:{Say('lost').dispatch().id}", "someone else's")
    Say("next").dispatch()
    assert [site.finish(job) for job in site.claim(2)] == ["done"]
    assert ran == ["next"]


def test_a_mistake_in_a_script_is_no_outage(site):
    assert_is_no_outage(lambda: site.driver.link.run("jobs", None, None), "refused")


@pytest.mark.parametrize("limit", ["proto-max-bulk-len", "client-query-buffer-limit"])
@pytest.mark.parametrize("megabytes", [2, 20])
def test_a_value_over_the_servers_limit_is_no_outage(site, limit, megabytes):
    site.redis.config_set(limit, "1mb")
    value = "x" * megabytes * 2**20
    assert_is_no_outage(lambda: site.driver.transact(lambda tx: tx.put("key", value)), limit)
    assert (site.driver.scan(""), site.redis.exists("rq:fq:stage")) == ({}, 0)
