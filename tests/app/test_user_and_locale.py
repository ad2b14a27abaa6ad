"""Flask-Login's user and Flask-Babel's locale, in jobs that have no request."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import flask_babel
import pytest
from flask import has_request_context, render_template_string, request
from flask_login import LoginManager, UserMixin, current_user, login_user

from flask_queueing import Job
from flask_queueing.dispatch.schedules import fire
from flask_queueing.errors import ConfigurationError
from tests.support.site import Say, db, ran

pytest_plugins = ["tests.support.site_fixtures"]

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
ANONYMOUS = (None, "Monday 12")


class User(UserMixin):
    def __init__(self, id):
        self.id = id


class Greet(Job):
    passes_on: bool = False

    def handle(self):
        assert not has_request_context()
        assert render_template_string("{{ current_user.get_id() }}") == str(current_user.get_id())
        ran.append((current_user.get_id(), flask_babel.format_datetime(NOON, "EEEE HH")))
        if self.passes_on:
            Greet().dispatch()


@pytest.fixture
def site(site):
    site.users, site.loaded, site.zone = {"ann"}, [], "Asia/Tokyo"
    site.login = LoginManager(site.app)
    site.login.user_loader(
        lambda id: site.loaded.append(id) or User(id) if id in site.users else None
    )
    flask_babel.Babel(
        site.app,
        locale_selector=lambda: request.args.get("lang"),
        timezone_selector=lambda: site.zone if request.args else None,
    )
    site.queue.carry_user()
    site.queue.carry_locale()
    return site


def in_a_request(site, action, user="ann", path="/?lang=de"):
    with site.app.app_context(), site.app.test_request_context(path):
        if user:
            login_user(User(user))
        action()
        db.session.commit()


def test_they_reach_a_job_and_the_jobs_that_it_dispatches(site):
    in_a_request(site, Greet(passes_on=True).dispatch)
    site.work()
    in_a_request(site, Greet().dispatch, user=None, path="/")
    site.work()
    assert ran == [("ann", "Montag 21"), ("ann", "Montag 21"), ANONYMOUS]
    assert current_user._get_current_object() is None


def test_a_deleted_user_is_anonymous_and_an_unused_one_is_not_loaded(site):
    in_a_request(site, Say().dispatch)
    site.work()
    assert site.loaded == []
    in_a_request(site, Greet().dispatch)
    site.users.clear()
    site.work()
    assert ran == ["hello", (None, "Montag 21")]


def test_a_command_and_a_schedule_get_the_defaults(site):
    site.queue.schedule(Greet(), every=3600)
    (schedule,) = site.runtime.registered.schedules.values()
    site.driver.transact(lambda tx: tx.put(schedule.key, tx.now - 1))
    fire(schedule, site.runtime, site.driver)
    Greet().dispatch()
    site.work()
    assert ran == [ANONYMOUS, ANONYMOUS]


def test_a_saved_schedule_runs_as_the_user_who_saved_it(site):
    in_a_request(site, lambda: site.queue.save_schedule("ann", Greet(), cron="@weekly"))
    site.queue.find_schedule("ann").run_now()
    site.work()
    assert ran == [("ann", "Montag 21")]


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Tokyo"), timezone(timedelta(hours=9))])
def test_a_forced_locale_and_any_kind_of_zone_are_carried(site, zone):
    def dispatch():
        with flask_babel.force_locale("fr"):
            Greet().dispatch()

    site.zone = zone
    in_a_request(site, dispatch)
    site.work()
    assert ran == [("ann", "lundi 21")]


def test_a_loader_may_dispatch_a_job(site):
    site.login.request_loader(lambda request: Greet().dispatch() and User("ann"))
    in_a_request(site, Greet().dispatch, user=None)
    site.work()
    assert ran == [ANONYMOUS, ("ann", "Montag 21")]


def test_a_dispatch_does_not_settle_the_requests_own_locale(site):
    chosen = ["de"]
    flask_babel.get_babel().locale_selector = lambda: chosen[-1]
    in_a_request(
        site, lambda: [Say().dispatch(), chosen.append("fr"), ran.append(flask_babel.get_locale())]
    )
    assert str(ran[0]) == "fr"


def test_a_missing_extension_is_named(make_site):
    make_site().queue.carry_locale()
    with pytest.raises(ConfigurationError, match=r"needs Babel\(app\)"):
        Say().dispatch()
