import random
from statistics import quantiles

import pytest

from flask_queueing.drivers.memory import MemoryDriver
from flask_queueing.monitoring import counts, recent
from flask_queueing.monitoring.counts import CachedCounts, retake
from flask_queueing.monitoring.history import History, totals
from flask_queueing.monitoring.series import BOUNDS, SPANS, Series, histogram
from flask_queueing.support.text import duration, percent
from tests.monitoring.helpers import record
from tests.support.site import Say, everywhere, on_each_database

pytest_plugins = ["tests.support.site_fixtures"]


@pytest.mark.parametrize("centre", [-5, 0, 8])
def test_percentiles_are_near_the_exact_ones(centre):
    numbers = random.Random(centre)
    waits = [numbers.lognormvariate(centre, 1) for _ in range(2000)]
    series = Series(waits=histogram(waits))
    exact = quantiles(waits, n=100)
    assert series.wait(0.5) == pytest.approx(exact[49], rel=0.1)
    assert series.wait(0.95) == pytest.approx(exact[94], rel=0.1)


def test_no_attempts_give_no_figures_and_an_endless_wait_gives_the_longest():
    assert (Series().wait(0.5), Series().failure_share) == (None, None)
    assert Series(waits=histogram([1e9])).wait(0.5) == BOUNDS[-1]


@everywhere
def test_the_flushes_of_several_workers_add_up_per_queue_and_per_job(site):
    record(site.driver, 6, job="app:Mail", queue="emails", waited=10)
    record(site.driver, 2, "failed", job="app:Mail", queue="emails", waited=10)
    record(site.driver, 5, "retry", job="app:Mail")
    record(site.driver, 2, job="app:Resize")
    for span in SPANS.values():
        history = History(site.driver, span, site.driver.now())
        assert history.total.failure_share == 0.2  # A retry is not yet a failure.
        assert history.by_queue["emails"].failure_share == 0.25
        assert history.by_queue["emails"].wait(0.5) == pytest.approx(10, rel=0.25)
        assert (history.by_class["app:Mail"].retried, history.by_class["app:Resize"].done) == (5, 2)
    chosen = History(site.driver, span, site.driver.now(), "default", "Mail")
    assert (chosen.total.ended, chosen.total.retried) == (0, 5)


def test_old_attempts_leave_the_hour_and_the_day_before_the_week():
    driver = MemoryDriver()
    for pause in (3 * 86400, 7200, 0):
        record(driver)
        driver.skipped += pause
    histories = {name: History(driver, span, driver.now()) for name, span in SPANS.items()}
    assert {name: h.total.done for name, h in histories.items()} == {"hour": 1, "day": 2, "week": 3}
    assert sum(series.done for series in histories["week"].over_time().values()) == 3


def test_storage_stops_growing_while_the_totals_go_on():
    driver, sizes = MemoryDriver(), []
    for _ in range(3):
        for _ in range(8 * 8):  # eight days
            record(driver, 30)
            driver.skipped += 3 * 3600
        sizes.append(len(driver.scan("metrics:")))
    assert sizes[1] == sizes[2] < 100
    assert totals(driver)["default", "Mail"].done == 3 * 64 * 30


def test_endless_queue_names_are_counted_together(monkeypatch):
    monkeypatch.setattr("flask_queueing.monitoring.recorder._MOST_SERIES", 2)
    driver = MemoryDriver()
    for queue in "abcdea":
        record(driver, queue=queue)
    found = {source.queue: series.done for source, series in totals(driver).items()}
    assert found == {"a": 2, "b": 1, "(other)": 3}


def test_recent_attempts_are_the_latest_thousand():
    driver = MemoryDriver()
    ids = [each for count in (990, 70, 1, 333) for each in record(driver, count)]
    entries = [entry.id for entry in recent.read(driver)]
    assert entries == ids[::-1][:1000]


@on_each_database
def test_a_large_store_is_counted_once_for_many_pages(site, monkeypatch):
    monkeypatch.setattr("flask_queueing.drivers.sql.driver._QUICK_COUNT", 2)
    site.queue.dispatch_many([Say(), Say()])
    assert CachedCounts.read(site.driver) == CachedCounts({"default": {"queued": 2}})
    Say().dispatch()
    assert CachedCounts.read(site.driver).total("queued") is None
    monkeypatch.setattr(counts, "_SHORTEST_REST", 600)
    retake(site.driver)
    Say().dispatch()
    retake(site.driver)
    assert CachedCounts.read(site.driver).total("queued") == 3


def test_figures_are_short_and_never_round_a_problem_away():
    shares = [percent(share) for share in (None, 0, 0.0001, 0.025, 0.9999, 1)]
    assert shares == ["–", "0%", "<0.1%", "2.5%", ">99.9%", "100%"]
    waits = [duration(wait) for wait in (0.0002, 0.25, 1.26, 45.4, 90, 7200, 9 * 86400)]
    assert waits == ["<1 ms", "250 ms", "1.3 s", "45 s", "1.5 min", "2 h", "9 days"]
