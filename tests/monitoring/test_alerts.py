from contextlib import ExitStack

import pytest
from flask import current_app

from flask_queueing import signals
from flask_queueing.monitoring import alerts
from tests.cli.helpers import Commands, announce_worker
from tests.monitoring.helpers import overdue, record
from tests.support.site import Say, at_once, everywhere

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.fixture
def fired(site):
    """The alert signals that are sent, as (name, queue, value)."""
    found = []

    def receiver(name):
        def receive(app, queue, value):
            assert current_app._get_current_object() is app
            found.append((name, queue, value))

        return receive

    with ExitStack() as stack:
        for name in ("wait_too_long", "failure_share_high", "queue_unserved"):
            stack.enter_context(getattr(signals, name).connected_to(receiver(name), site.app))
        yield found


@pytest.fixture
def served(site):
    announce_worker(site.driver, seen=site.driver.now() + 600)


@everywhere
def test_a_long_wait_fires_once_among_many_checkers_and_again_after_it_cleared(site, served, fired):
    for times in (1, 2):
        job_id = overdue(site, 90)
        at_once(4, lambda _: alerts.check(site.admin))
        alerts.check(site.admin)
        assert [alert[:2] for alert in fired] == [("wait_too_long", "default")] * times
        assert fired[-1][2] >= 90
        site.admin.cancel([job_id])
        assert alerts.check(site.admin) == []


def test_a_share_that_hovers_around_its_threshold_fires_once(site, fired):
    def after(count, kind):
        record(site.driver, count, kind)
        alerts.check(site.admin)
        return len(fired)

    assert after(2, "failed") == 0  # too few to tell
    assert after(20, "retry") == after(27, "done") == 0
    assert after(1, "failed") == 1
    assert fired == [("failure_share_high", "default", 0.1)]
    assert after(10, "done") == after(2, "failed") == 1
    assert after(100, "done") == 1
    assert after(20, "failed") == 2


def test_the_thresholds_are_settings(make_site):
    site = make_site(
        QUEUE_ALERT_WAIT="1 h", QUEUE_ALERT_FAILURE_SHARE="80%", QUEUE_RETRY_AFTER=9999
    )
    overdue(site, 600, "patient")
    overdue(site, 4000, "late")
    record(site.driver, 3, "failed")
    record(site.driver, 1)
    assert [alert[:2] for alert in alerts.check(site.admin)] == [("wait_too_long", "late")]


@everywhere
def test_status_reports_a_queue_with_no_worker_when_nothing_else_runs(site, fired):
    announce_worker(site.driver, queues=["Reports"], seen=site.driver.now() + 600)
    announce_worker(site.driver, seen=site.driver.now() - 600)
    for queue in ("emails", "reports"):
        overdue(site, 11, queue)
    Say().dispatch(queue="later", delay=600)
    Commands(site)("status")
    Commands(site)("status")
    assert [alert[:2] for alert in fired] == [("queue_unserved", "emails")]


def test_a_worker_gets_time_to_restart(make_site):
    site = make_site(QUEUE_RETRY_AFTER=600)
    overdue(site, 5)
    assert alerts.check(site.admin) == []


def test_a_paused_queue_is_meant_to_wait(site, fired):
    overdue(site, 600)
    site.admin.pause(["default"])
    assert alerts.check(site.admin) == fired == []
