from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from flask_queueing import Chain
from flask_queueing.dispatch.schedules import fire
from flask_queueing.drivers.memory import MemoryDriver
from flask_queueing.errors import ConfigurationError
from tests.support.site import Say, Solo, at_once, everywhere, ran

pytest_plugins = ["tests.support.site_fixtures"]

BERLIN = ZoneInfo("Europe/Berlin")


def define(site, job=None, **rule):
    site.queue.schedule(job or Say(), **rule)
    return list(site.runtime.registered.schedules.values())[-1]


def firings(site, schedule, moments):
    """The moments, of those at which a worker looks, at which a job is queued."""
    fired = []
    driver = MemoryDriver(on_push=lambda message: fired.append(now))
    for now in moments:
        driver.clock = now.timestamp
        fire(schedule, site.runtime, driver)
    return fired


def ticks(start, hours, minutes=10):
    return [start + timedelta(minutes=step) for step in range(0, hours * 60, minutes)]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2027, 3, 27, tzinfo=UTC), ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        (datetime(2027, 10, 30, tzinfo=UTC), ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
    ],
    ids=["spring", "autumn"],
)
def test_a_daily_job_runs_once_each_day_across_a_clock_change(site, start, expected):
    schedule = define(site, cron="30 2 * * *", timezone="Europe/Berlin")
    fired = firings(site, schedule, ticks(start, 60))
    assert [f"{moment.astimezone(BERLIN):%d %H:%M%z}" for moment in fired] == expected


def test_a_catch_up_in_the_repeated_hour_is_the_days_only_run(site):
    schedule = define(site, cron="30 2 * * *", timezone=BERLIN)
    back = datetime(2027, 10, 31, 1, 10, tzinfo=UTC)
    assert firings(site, schedule, [back - timedelta(hours=5), *ticks(back, 5)]) == [back]


def test_an_hourly_job_runs_every_real_hour_across_a_clock_change(site):
    schedule = define(site, cron=" @Hourly ", timezone=" europe/berlin")
    for start in (datetime(2027, 3, 27, 22, tzinfo=UTC), datetime(2027, 10, 30, 22, tzinfo=UTC)):
        assert firings(site, schedule, ticks(start, 6)) == ticks(start, 6, 60)[1:]


def test_downtime_gives_one_catch_up_and_a_clock_set_back_no_repeat(site):
    schedule, noon = define(site, every=timedelta(hours=1)), datetime(2027, 1, 1, 12, tzinfo=UTC)
    hours = [0, 0.5, 1, 1.5, 11.5, 11.6, 12, 10.5, 11, 12, 13]
    fired = firings(site, schedule, [noon + timedelta(hours=hour) for hour in hours])
    assert fired == [noon + timedelta(hours=hour) for hour in (1, 11.5, 12, 13)]


@everywhere
def test_many_workers_fire_a_slot_once(site):
    schedule = define(site, Chain(Say(1), Say(2)), cron="0 0 29 2 *")
    assert min(at_once(6, lambda _: fire(schedule, site.runtime, site.driver))) > 0
    assert site.counts() == {}
    site.driver.transact(lambda tx: tx.put(schedule.key, tx.now - 1))
    at_once(6, lambda _: fire(schedule, site.runtime, site.driver))
    site.work()
    assert ran == [1, 2]
    assert schedule.next_run(site.driver) == schedule.after(site.driver.now())


def test_a_unique_job_does_not_pile_up(site):
    schedule = define(site, Solo(), every="1 hour")
    assert len(firings(site, schedule, ticks(datetime(2027, 1, 1, tzinfo=UTC), 5))) == 1


def test_a_schedule_is_known_by_its_job_arguments_and_rule(site):
    for word, cron in [("a", "0 0 * * *"), ("a", "0  0 * * *"), ("b", "@daily"), ("a", "@hourly")]:
        define(site, Say(word), cron=cron)
    assert len(site.runtime.registered.schedules) == 3


def test_a_wrong_schedule_fails_where_it_is_defined(site):
    for job, rule, message in [
        (Say(), {}, "either cron= or every="),
        (Say(), {"cron": "* * * * *", "every": 5}, "either cron= or every="),
        (Say(), {"cron": "61 * * * *"}, "Bad minute. A cron expression looks like"),
        (Say(), {"cron": ""}, "A cron expression looks like"),
        (Say(), {"cron": 5}, "A cron expression looks like"),
        (Say(), {"cron": "0 0 30 2 *"}, "A cron expression looks like"),
        (Say(), {"cron": "@daily", "timezone": "Berlin"}, "not a time zone"),
        (Say(), {"every": 0}, "more than 0 seconds"),
        (Say(print), {"every": 5}, r"Say\.word cannot be queued"),
        (Chain(Say), {"every": 5}, "Pass a job such as"),
        (Chain(catch=Say(print)), {"every": 5}, r"Say\.word cannot be queued"),
        (Say, {"every": 5}, "takes a job such as"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            site.queue.schedule(job, **rule)
