from unittest import mock

from flask_queueing import Batch
from flask_queueing.dashboard import members
from tests.dashboard.helpers import mount
from tests.support.site import Boom, Say, everywhere

pytest_plugins = ["tests.support.site_fixtures"]


def ids_on_all_pages(user, batch_id, state):
    page, ids = user.get(f"/batches/{batch_id}", state=state), []
    while True:
        ids += [words for values, words in page.all("small") if values.get("class") == "id"]
        if not (following := page.link("Next") or page.link("Search further")):
            return ids
        page = user.follow(following)


@everywhere
def test_each_tab_of_a_large_batch_pages_through_its_members(site, monkeypatch):
    monkeypatch.setattr(members, "_REACH", 30)
    monkeypatch.setattr("flask_queueing.rules.batch_members._PER_RECORD", 16)
    handle = Batch([Say(), Boom(), Say(), *map(Say, range(67))], allow_failures=True).dispatch()
    ids = [member.id for member in site.queue.find_batch(handle.id).members()]
    for _ in range(3):
        site.step()
    site.admin.cancel([ids[40]])
    user = mount(site)

    page = user.get(f"/batches/{handle.id}", state="failed")
    assert "All 70 Pending 66 Done 2 Failed 1 Cancelled 1" in page.text
    assert page.rows[0].startswith("Boom")
    assert ids_on_all_pages(user, handle.id, "") == ids
    assert ids_on_all_pages(user, handle.id, "done") == [ids[0], ids[2]]
    assert ids_on_all_pages(user, handle.id, "cancelled") == [ids[40]]
    assert ids_on_all_pages(user, handle.id, "pending") == (ids[3:40] + ids[41:])[::-1]


def test_a_page_reads_no_more_of_a_batch_that_is_three_times_the_size(site):
    def reads(size):
        batch_id, driver = Batch(map(Say, range(size))).dispatch().id, site.driver
        with (
            mock.patch.object(driver, "jobs", wraps=driver.jobs) as jobs,
            mock.patch.object(driver, "scan", wraps=driver.scan) as scan,
        ):
            for state in ("", "pending", "done", "failed"):
                assert user.get(f"/batches/{batch_id}", state=state).status == 200
        assert not any(":list:" in call.args[0] for call in scan.mock_calls)
        return sum(len(call.args[0]) for call in jobs.mock_calls)

    user = mount(site)
    assert reads(600) == reads(1800) < 600
