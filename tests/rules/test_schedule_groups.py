"""Schedules across workers that disagree on arguments, across releases, and on a wrong clock."""

import itertools

import pytest
from flask import Flask

from flask_queueing import Job, Queueing
from flask_queueing.app.runtime import EXTENSION
from flask_queueing.dispatch.schedules import fire
from flask_queueing.drivers.base import Transaction
from flask_queueing.errors import ConfigurationError
from tests.support.site import Say, at_once, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]

HOUR, DAY = 3600, 86400
NOON = 1_800_014_400


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` sets the time that the rules see to so long after a noon."""
    return lambda seconds: monkeypatch.setattr(Transaction, "now", NOON + seconds)


@pytest.fixture
def worker(site, make_site):
    """`worker("a", "b")` starts up with an hourly `Say` for each word, and looks at them."""

    def start(*words):
        own = make_site(site.store)
        for word in words:
            own.queue.schedule(Say(word), every=HOUR)

        def look():
            for schedule in look.schedules:
                fire(schedule, own.runtime, own.driver)

        look.schedules = list(own.runtime.registered.schedules.values())
        look()
        return look

    return start


def said(site):
    site.work()
    words = sorted(ran)
    ran.clear()
    return words


@everywhere
def test_workers_that_work_out_different_arguments_fire_each_slot_once(site, worker, clock):
    clock(0)
    workers = [worker("mail", f"tidy {n}") for n in range(2)] + [worker("tidy 2", "mail")]
    for hour in (1, 2):
        clock(hour * HOUR)
        at_once(3, lambda number: workers[number]())
        assert [word[:4] for word in said(site)] == ["mail", "tidy"]


def test_any_worker_carries_on_where_another_stopped(site, worker, clock):
    clock(0)
    first, second = worker("first"), worker("second")
    for hour, look in enumerate([first, second, second, first], start=1):
        clock(hour * HOUR)
        look()
    clock(9 * HOUR)
    worker("after downtime")
    first()
    assert said(site) == ["after downtime", "first", "first", "second", "second"]


def test_a_slot_is_shared_with_a_worker_that_knows_no_groups(site, worker, clock):
    clock(0)
    look = worker("a", "b")
    a, b = look.schedules
    site.driver.transact(lambda tx: tx.put(a.key, NOON + 2.0 * HOUR))  # It has fired this one.
    clock(HOUR)
    look()
    assert said(site) == ["b"]
    assert site.driver.get(b.key, float) == NOON + 2 * HOUR


@everywhere
def test_a_schedule_recovers_from_a_clock_that_was_a_day_ahead(site, worker, clock):
    clock(0)
    look = worker("tick")
    fired = []
    for seconds in (DAY, DAY + 5, 10, HOUR - 1, HOUR, HOUR - 60, HOUR + 1, 2 * HOUR):
        clock(seconds)
        look()
        fired += [seconds] * len(said(site))
    assert fired == [DAY, HOUR, 2 * HOUR]


def test_an_app_factory_that_runs_twice_leaves_one_set_of_schedules():
    queue, numbers = Queueing(), itertools.count()

    def add_schedule():
        queue.schedule(Say(next(numbers)), every=HOUR)

    def create_app():
        app = Flask(__name__)
        app.config.update(QUEUE_CONNECTION="sync", QUEUE_DISCOVER=[])
        add_schedule()
        queue.init_app(app)
        add_schedule()
        return app

    create_app().test_client().get("/")
    schedules = create_app().extensions[EXTENSION].registered.schedules
    assert [schedule.job.word for schedule in schedules.values()] == [2, 3]


def test_a_sixth_field_and_a_name_that_is_taken_are_refused(site):
    with pytest.raises(ConfigurationError, match="has six fields"):
        site.queue.schedule(Say(), cron="30 2 * * * *")
    site.queue.schedule(Say("a"), every=HOUR, name="Greet")
    with pytest.raises(ConfigurationError, match="are called 'Greet'"):
        site.queue.schedule(Say("b"), every=HOUR, name="Greet")


def test_a_schedule_that_no_worker_would_know_is_refused(site):
    def remind():
        site.queue.schedule(Say(), every=HOUR)

    class Remind(Job):
        def handle(self):
            remind()

    site.app.testing = True
    site.app.add_url_rule("/", view_func=remind)
    for too_late in (Remind().dispatch_sync, lambda: site.app.test_client().get("/")):
        with pytest.raises(ConfigurationError, match=r"where the app is created.*delay="):
            too_late()
    assert not site.runtime.registered.schedules
