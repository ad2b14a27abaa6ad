from datetime import datetime, timedelta
from itertools import pairwise

from tests.support.site import Say

pytest_plugins = ["tests.support.site_fixtures"]

LISTENERS = """\
from flask_queueing import Listener, QueuedListener
from .events import OrderPlaced

class Confirm(QueuedListener):
    queue = "mail"
    def handle(self, event: OrderPlaced): ...

class Count(Listener):
    order = -1
    def handle(self, event: OrderPlaced): ...
"""


def test_events_are_listed_with_their_listeners_and_the_unheard_are_marked(shell, project):
    (project / "shop/listeners.py").write_text(LISTENERS)
    table, listing = shell.start("events"), shell.run("events", "--json")

    assert table.wait() == 0
    assert table.stdout.splitlines() == [
        "Event        Listener      Runs           Source",
        "OrderLost    no listeners  -              -",
        "OrderPlaced  Count         at once        shop/listeners.py:10",
        "OrderPlaced  Confirm       on queue mail  shop/listeners.py:6",
    ]
    heard = {e["name"]: [(x["queue"], x["line"]) for x in e["listeners"]] for e in listing.json()}
    assert heard == {"OrderLost": [], "OrderPlaced": [(None, 10), ("mail", 6)]}


def test_schedules_are_listed_with_their_next_runs(site, cli):
    assert "no schedules" in cli("schedule")
    site.queue.schedule(Say(), cron="30 2 1 1 *", timezone="Asia/Tokyo", name="New year")
    site.queue.schedule(Say(), every=1)

    often, yearly = cli.json("schedule")
    assert yearly["next_run"].endswith("-01-01T02:30:00+09:00")
    runs = map(datetime.fromisoformat, often["next_runs"][1:])
    assert [b - a for a, b in pairwise(runs)] == [timedelta(seconds=1)]
    last = cli("schedule").splitlines()[-1]
    assert last.startswith("New year  30 2 1 1 * (Asia/Tokyo)")
    assert "02:30:00 JST" in last


def test_a_slot_that_no_worker_has_fired_is_shown_as_overdue(site, cli):
    site.queue.schedule(Say(), every=60)
    (key,) = site.runtime.registered.schedules
    site.driver.transact(lambda tx: tx.put(key, tx.now - 3 * 3600))

    assert "3 h ago; waits for a worker" in cli("schedule")
