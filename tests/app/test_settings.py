"""Settings, durations and rates, as people write them."""

from datetime import timedelta

import pytest

from flask_queueing.app.settings import Settings
from flask_queueing.errors import ConfigurationError
from flask_queueing.jobs.options import backoff_steps
from flask_queueing.support import units
from flask_queueing.support.text import duration


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr("flask_queueing.app.settings.os.environ", variables := {})
    return variables


def test_the_defaults_need_no_setting():
    settings = Settings.read({})
    assert (settings.connection, settings.after_commit) == ("database", True)
    assert (settings.retry_after, settings.max_payload) == (10, 2**20)


def test_the_apps_config_beats_the_environment(environment):
    environment.update(QUEUE_CONNECTION="sync", QUEUE_RETRY_AFTER="30", QUEUE_AFTER_COMMIT="yes")
    settings = Settings.read({"QUEUE_AFTER_COMMIT": False, "QUEUE_RETRY_AFTER": None})
    assert (settings.connection, settings.retry_after, settings.after_commit) == ("sync", 30, False)


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("connection", " Sync\n", "sync"),
        ("connection", " ", "database"),
        ("after_commit", "OFF", False),
        ("after_commit", 0, False),
        ("retry_after", "2 Min", 120),
        ("max_payload", "۲_۰۰۰", 2000),
        ("redis_url", " REDIS://cache/0 ", "redis://cache/0"),
        ("discover", "shop.jobs, shop.mail", ("shop.jobs", "shop.mail")),
        ("discover", [], ()),
        ("alert_failure_share", "5%", 0.05),
    ],
)
def test_a_setting_is_read_as_people_type_it(name, typed, value):
    assert getattr(Settings.read({f"QUEUE_{name.upper()}": typed}), name) == value


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        ("CONNECTION", "rabbit", "QUEUE_CONNECTION is wrong: .* use one of database, redis, sync"),
        ("CONNECTION", "redis", "Set QUEUE_REDIS_URL"),
        ("AFTER_COMMIT", "maybe", "neither true nor false"),
        ("RETRY_AFTER", "0", "more than 0"),
        ("MAX_PAYLOAD", "1.5", "whole number"),
        ("DISCOVER", [pytest], "list of module names"),
        ("REDIS_URL", "user:hunter2@cache", "must start with redis://"),
    ],
)
def test_a_wrong_setting_is_named(name, typed, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        Settings.read({f"QUEUE_{name}": typed})
    assert "hunter2" not in str(raised.value)


def test_durations():
    for typed in (90, 90.0, timedelta(seconds=90), "90", " 90 S ", "1.5min", "۹۰", "90000 ms"):
        assert units.seconds(typed) == 90
    for typed in (-1, "-1", True, None, "", "soon", "1,5", float("nan"), float("inf"), 10**400):
        with pytest.raises(ValueError, match=r"is not (a duration|between)"):
            units.seconds(typed)
    spelt = [duration(seconds, exact=True) for seconds in (0.25, 90, 600, 10800, 604800)]
    assert spelt == ["250 ms", "90 s", "10 min", "3 h", "7 days"]


def test_rates():
    for typed in ("50/minute", " 50 / Min ", "50 per minute", "50/60s", "۵۰/minute"):
        assert units.rate(typed) == (50, 60)
    for typed in ("50", 50, "0/minute", "50/fortnight", "50/0s", "1.5/s"):
        with pytest.raises(ValueError, match=r"is not a|more than 0"):
            units.rate(typed)


def test_backoffs():
    for typed in ((10, 60), [10, timedelta(minutes=1)], "10, 60", "10/1m"):
        assert backoff_steps(typed) == (10, 60)
    assert backoff_steps(0) == (0,)
