import contextvars
import sys
import threading

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from flask_queueing import signals
from flask_queueing.errors import ConfigurationError
from tests.dashboard.helpers import mount
from tests.monitoring.helpers import overdue, record
from tests.support import free_port, wait_for
from tests.support.site import Say, Site, everywhere

pytest_plugins = ["tests.support.site_fixtures"]


def samples(text):
    return {
        (sample.name.removeprefix("flask_queue_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@everywhere
def test_a_scrape_gives_depths_outcomes_and_histograms_and_checks_the_alerts(site):
    record(site.driver, 3, queue="emails", waited=2, ran=0.5)
    record(site.driver, 1, "failed", queue="emails", waited=100, ran=0.5)
    overdue(site, 30)
    unserved = []
    with signals.queue_unserved.connected_to(lambda app, queue, value: unserved.append(queue)):
        response = mount(site).client.get("/queue/metrics")
    found = samples(response.text)
    assert response.mimetype == "text/plain"
    assert (found["jobs", "default", "queued"], found["jobs", "emails", "queued"]) == (1, 0)
    assert found["oldest_wait_seconds", "default"] >= 30
    assert found["workers", "default"] == found["paused", "default"] == 0
    assert found["attempts_total", "Mail", "done", "emails"] == 3
    assert found["attempts_total", "Mail", "failed", "emails"] == 1
    assert found["wait_seconds_sum", "Mail", "emails"] == pytest.approx(106)
    assert found["run_seconds_count", "Mail", "emails"] == 4
    buckets = {float(key[2]): n for key, n in found.items() if key[0] == "wait_seconds_bucket"}
    assert buckets == {bound: 3 * (bound >= 2) + (bound >= 100) for bound in buckets}
    assert unserved == ["default"]
    assert found["alert", "queue_unserved", "default"] == 1


def test_the_collector_joins_the_apps_own_registry(site):
    registry = CollectorRegistry(auto_describe=True)
    registry.register(site.queue.collector(site.app))
    record(site.driver, 2, job='a "quoted"\nname')
    found = samples(generate_latest(registry).decode())
    assert found["attempts_total", 'a "quoted"\nname', "done", "default"] == 2


def test_a_scrape_tears_down_no_app_context_but_its_own(site):
    torn_down, collector = [], site.queue.collector(site.app)
    site.app.teardown_appcontext(torn_down.append)
    assert collector.collect() and not torn_down
    assert contextvars.Context().run(collector.collect) and len(torn_down) == 1


def test_an_unreachable_store_fails_the_scrape_but_not_the_start():
    url = f"redis://127.0.0.1:{free_port()}"
    site = Site({"QUEUE_CONNECTION": "redis", "QUEUE_REDIS_URL": url}, db=None)
    CollectorRegistry(auto_describe=True).register(site.queue.collector(site.app))
    assert mount(site).client.get("/queue/metrics").status_code == 503


def test_a_missing_package_names_the_extra(site, monkeypatch):
    monkeypatch.delitem(sys.modules, "flask_queueing.monitoring.prometheus", raising=False)
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(ConfigurationError, match=r"\[prometheus\]"):
        site.queue.collector(site.app)


def test_a_scrape_of_a_large_store_gives_the_last_count_and_its_age(site, monkeypatch):
    def scrape():
        found = samples(client.get("/queue/metrics").text)
        wait_for(lambda: "counting" not in [thread.name for thread in threading.enumerate()])
        return found["jobs", "default", "queued"], found["count_age_seconds",] > 0

    monkeypatch.setattr(site.driver, "counts_quickly", lambda: False)
    monkeypatch.setattr("flask_queueing.monitoring.counts._SHORTEST_REST", 600)
    client = mount(site).client
    Say().dispatch()
    assert scrape() == (1, False)
    Say().dispatch()
    assert scrape() == (1, True)
    monkeypatch.setattr("flask_queueing.monitoring.prometheus._OLDEST_COUNT", 0)
    assert scrape() == (2, False)
