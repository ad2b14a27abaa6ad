"""Which fair keys hold a backlog, as `flask queue status` and the dashboard get it."""

import re

from flask_queueing.monitoring.counts import CachedCounts, retake
from tests.cli.helpers import Commands
from tests.drivers.ranks import push
from tests.support.site import on

pytest_plugins = ["tests.support.site_fixtures"]


@on("sqlite", "redis")
def test_status_lists_the_largest_keys_and_the_rest(site):
    push(site.driver, "a" * 9 + "bbbccddeef-")
    push(site.driver, "-", queue="plain")
    cli = Commands(site)

    assert re.search(r"default +a +9 +45", text := cli("status"))
    assert re.search(r"default +\(1 other key, or none\) +2 +10", text)
    default, plain = (queue["fair_keys"] for queue in cli.json("status")["queues"])
    assert (default["count"], default["largest"][0]) == (6, {"key": "a", "waiting": 9})
    assert plain == {"count": 0, "largest": []}


def test_a_large_store_shows_the_keys_of_its_last_count(site, monkeypatch):
    monkeypatch.setattr(site.driver, "counts_quickly", lambda: False)
    push(site.driver, "aab")
    retake(site.driver)
    push(site.driver, "c")
    assert CachedCounts.read(site.driver).fair_keys["default"].largest == {"a": 2, "b": 1}
