"""The Queues page shows which fair keys hold a backlog."""

from tests.dashboard.helpers import mount
from tests.drivers.ranks import push

pytest_plugins = ["tests.support.site_fixtures"]


def test_the_keys_are_listed_as_text_under_their_queue(site):
    user = mount(site)
    push(site.driver, "-", queue="plain")
    push(site.driver, ["<b>acme</b>"] * 3 + ["-"])
    page = user.get("/queues").text
    assert "Waiting in default, by fair key" in page and "Waiting in plain" not in page
    assert "<b>acme</b> 3 75" in page and "no key 1 25" in page
