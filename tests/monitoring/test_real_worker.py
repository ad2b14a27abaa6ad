import pytest

from tests.dashboard.helpers import mount
from tests.support import wait_for
from tests.support.site import Boom, Ship, on, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.fixture
def shell(site, queue_cli):
    names = "SQLALCHEMY_DATABASE_URI", "QUEUE_CONNECTION", "QUEUE_REDIS_URL"
    env = {f"FLASK_{name}": site.app.config[name] for name in names if name in site.app.config}
    return queue_cli("tests.monitoring.app", env | {"QUEUE_RETRY_AFTER": "4"})


@on("postgresql", "redis")
def test_a_worker_shows_itself_records_its_jobs_and_raises_the_alert(site, shell):
    order, user = saved_order(), mount(site)
    site.queue.dispatch_many([Boom(), Boom(), Boom(), Ship(order)])
    worker = shell.work()
    worker.wait_for_output("alert on default")
    wait_for(lambda: "Share 75%" in user.get("/").text)
    (row,) = user.get("/workers").rows
    assert f"pid {worker.pid}" in row
    assert " MB" in row
    assert "Ship" in user.get("/jobs", state="recent", q=f"Order:{order.id}").rows[0]
    assert worker.stop() == 0
    assert worker.output.count("alert on default") == 1
    assert worker.output.count("span of") == 4  # The batch is sent before the child exits.
