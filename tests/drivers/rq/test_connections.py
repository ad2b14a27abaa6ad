"""Our connections keep their settings, whatever the URL, RQ or the app asks for."""

import os
import subprocess
import sys
import time

import pytest

from flask_queueing.drivers.rq import RqDriver
from flask_queueing.errors import ConfigurationError
from flask_queueing.format.presence import WorkerInfo
from tests.drivers.rq.helpers import findings, rq_queue
from tests.support.cli import ROOT
from tests.support.site import Boom, Solo, at_once, ran

pytest_plugins = ["tests.support.site_fixtures"]


def show_a_worker(driver):
    driver.announce(WorkerInfo("one", "host", 1, [], time.time(), time.time()), 60)
    assert [worker.id for worker in driver.own_workers()] == ["one"]
    driver.retire("one")


@pytest.mark.parametrize(
    "options",
    [
        "decode_responses=True",
        "encoding=utf-16&encoding_errors=ignore",
        "protocol=3&legacy_responses=False",
        "max_connections=1&timeout=5",
        "socket_timeout=0&retry_on_timeout=True&health_check_interval=1&client_name=shop",
    ],
)
def test_options_that_are_meant_for_other_clients_do_no_harm(site, make_site, options):
    site = make_site("redis", QUEUE_REDIS_URL=f"{site.url}?{options}")
    Solo("سارا").dispatch()
    Boom().dispatch()
    at_once(3, lambda _: site.driver.poll())
    assert (site.work(), ran) == (["done", "failed"], ["سارا"])
    assert [job.error for job in site.jobs("failed")] == ["RuntimeError: It broke."]
    assert findings(site) == {}
    show_a_worker(site.driver)


@pytest.mark.parametrize("option", ["colour=red", "ssl_cert_reqs=none", "socket_timeout=soon"])
def test_an_option_that_cannot_work_is_named(site, option):
    with pytest.raises(ConfigurationError, match=f"QUEUE_REDIS_URL.*{option.partition('=')[0]}"):
        RqDriver(f"{site.url}?{option}")


def test_rqs_worker_class_leaves_our_timeout_alone(site):
    show_a_worker(site.driver)
    rq_queue(site).enqueue("os.getpid")
    assert site.work() == ["failed"]
    assert site.redis.connection_pool.make_connection().socket_timeout == 4


USE_THE_DRIVER = """
import sys, threading
from flask_queueing.drivers.rq import RqDriver

driver, stop, woken = RqDriver(sys.argv[1]), threading.Event(), threading.Semaphore(0)
threading.Thread(target=driver.listen, args=(lambda _: woken.release(), stop), daemon=True).start()
woken.acquire()

def add(tx):
    tx.put("control", (tx.get("control", int) or 0) + 1)

threads = [threading.Thread(target=driver.transact, args=(add,)) for _ in range(10)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
woken.acquire()
driver.link.redis.blpop("nothing", 0.05)
print(driver.poll().control.decode())
"""


@pytest.mark.parametrize(
    "setting",
    [
        "import gevent.monkey; gevent.monkey.patch_all()",
        "import socket; socket.setdefaulttimeout(0)",
    ],
)
def test_what_the_app_sets_for_all_sockets_does_no_harm(site, setting):
    command = [sys.executable, "-c", setting + USE_THE_DRIVER, site.url]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("10\n", "")
