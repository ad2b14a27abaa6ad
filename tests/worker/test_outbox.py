import signal

import pytest

from flask_queueing.dispatch.outbox import PREFIX, Outbox
from tests.support import wait_for
from tests.worker import jobs

pytestmark = pytest.mark.stores("redis")


def order(lab):
    response = lab.app.test_client().post("/orders/ordered")
    assert response.status_code == 200
    return lab.watch(response.text)


@pytest.mark.private_server
def test_an_order_placed_while_redis_is_silent_or_down_gets_its_job_once(lab):
    server = lab.store.server
    lab.work()
    order(lab).wait_for("end")
    server.freeze()
    while_silent = order(lab)
    server.kill()
    while_down = order(lab)
    server.start()

    wait_for(lambda: not Outbox(lab.runtime.connections.get("redis")).waiting(1))
    lab.wait_until_idle()
    assert len(lab.rows("ordered")) == 3
    assert while_silent.rows == while_down.rows == ["written"]


def test_a_job_outlives_a_web_process_killed_right_after_its_commit(lab):
    lab.runtime.connections.app_tables.transact(
        lambda tx: tx.put(f"{PREFIX}0", "a damaged entry, first in line")
    )
    web = lab.cli.spawn("flask", "order-and-die")
    assert web.wait() == -signal.SIGKILL
    assert (lab.rows("ordered"), lab.driver.counts()) == ([""], {})

    worker = lab.cli.run("work", "--stop-when-empty")
    assert lab.watch(web.stdout.strip()).rows == ["written"]
    assert lab.runtime.connections.app_tables.scan(PREFIX) == {}
    assert f"damaged-{PREFIX}0" in worker.stderr and lab.runtime.connections.app_tables.scan(
        "damaged-"
    )


def test_a_relay_that_repeats_does_not_bring_a_finished_job_back(lab, monkeypatch):
    outbox = Outbox(lab.runtime.connections.get("redis"))
    with monkeypatch.context() as dying:
        dying.setattr(Outbox, "remove", lambda self, keys, holders: None)
        order(lab)
    entries = outbox.waiting(10)
    assert len(entries) == lab.admin.clear() == 1

    outbox.forward(entries)
    outbox.remove(list(entries))
    order(lab)
    outbox.forward(entries)  # by a relay that had read them before they were removed
    assert lab.count("queued") == 1


def test_receipts_expire_soon_once_their_entries_are_gone(lab):
    for _ in range(20):
        order(lab)
    lab.dispatch(jobs.Quick())
    in_an_hour = lab.driver.now() + 3600
    assert lab.driver.link.redis.zcount("rq:fq:expiry", in_an_hour, "+inf") == 1
