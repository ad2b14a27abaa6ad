import re

import pytest
from flask import redirect, request
from flask_wtf import CSRFProtect

from flask_queueing.errors import ConfigurationError
from tests.dashboard.helpers import PAGES, User, mount
from tests.support.site import Say

pytest_plugins = ["tests.support.site_fixtures"]


def test_authorize_guards_every_route(site):
    client = mount(site, lambda: False).client
    rules = [rule for rule in site.app.url_map.iter_rules() if rule.rule.startswith("/queue")]
    assert len(rules) > 10
    for rule in rules:
        for method in rule.methods:
            path = re.sub("<.*>", "base.css", rule.rule)
            assert client.open(path, method=method).status_code == 403, (method, path)


def test_authorize_has_no_default_and_must_be_a_function(site):
    with pytest.raises(TypeError, match="authorize"):
        site.queue.dashboard()
    with pytest.raises(ConfigurationError, match="must be a function"):
        site.queue.dashboard(authorize=True)


def test_authorize_may_send_people_to_a_login_page(site):
    client = mount(site, lambda: "key" in request.args or redirect("/login")).client
    assert client.get("/queue/").location == "/login"
    assert client.get("/queue/?key").status_code == 200


@pytest.mark.parametrize("verdict", [("Go away", 403), "no", object(), print])
def test_a_value_that_is_merely_true_lets_nobody_in(site, verdict):
    with pytest.raises(ConfigurationError, match="Return True, False or a response"):
        mount(site, lambda: verdict).get("/")


@pytest.mark.parametrize("setup", ["plain", "no secret key", "flask-wtf"])
def test_a_change_needs_a_post_from_the_dashboards_own_page(site, setup):
    user = mount(site)
    if setup == "no secret key":
        site.app.secret_key = None
    if setup == "flask-wtf":
        CSRFProtect(site.app)
    page = user.get("/queues")
    address, fields = page.form("Pause all")
    stranger = User(site.app, "/queue").client
    assert user.client.get(address, query_string=fields).location == "/queue/"
    refused = [
        user.client.post(address, data={"target": "*"}),
        user.client.post(address, data=fields | {"queue_csrf": "é" * 32}),
        user.client.post(address, data=fields, headers={"Sec-Fetch-Site": "same-site"}),
        stranger.post(address, data=fields),
        User(site.app, "/queue").client.post(address, data=fields | {"queue_csrf": ""}),
    ]
    assert all("did=stale-form" in response.location for response in refused)
    assert not site.admin.control().paused
    assert "Paused." in user.press(page, "Pause all").text
    assert site.admin.control().paused


@pytest.mark.parametrize("back", ["https://example.com/", "//example.com", "/\\example.com", ""])
def test_an_action_returns_only_to_the_dashboard(site, back):
    user = mount(site, prefix="")
    address, fields = user.get("/queues").form("Pause all")
    assert user.client.post(address, data=fields | {"back": back}).location.startswith("/?did=")


def test_every_address_stays_under_the_prefix_of_the_app_and_of_the_blueprint(site):
    site.app.config["APPLICATION_ROOT"] = "/shop"
    mount(site, prefix="/<tenant>/ops/queue")
    user = User(site.app, "/acme/ops/queue")
    job_id = Say().dispatch().id
    for path in [*PAGES, f"/jobs/{job_id}"]:
        page = user.get(path)
        addresses = re.findall(r' (?:href|src|action|formaction)="([^#"]+)"', page.html)
        assert addresses
        assert [a for a in addresses if not a.startswith("/shop/acme/ops/queue/")] == []


def test_two_connections_can_each_have_a_dashboard(make_site):
    site = make_site("redis")
    user = mount(site)
    other = site.queue.dashboard(authorize=lambda: True, connection=" Database")
    site.app.register_blueprint(other, url_prefix="/sql", name="sql_queue")
    Say().dispatch(connection="database")
    assert user.get("/jobs").rows == []
    assert "Cancelled the job." in user.press(user.follow("/sql/jobs"), "Yes, cancel").text


def test_pages_are_not_cached_or_framed(user):
    headers = user.client.get("/queue/").headers
    assert headers["Cache-Control"] == "no-store"
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
