import re

import pytest

from flask_queueing import Batch
from flask_queueing.dashboard import listing
from flask_queueing.dashboard.query import Query
from tests.cli.helpers import Raise, fail
from tests.monitoring.helpers import work_and_record
from tests.support.site import Say, Ship, everywhere, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


def ids_on(page):
    return [re.search("[0-9a-f]{24}", row)[0] for row in page.rows]


def pages_from(user, page):
    yield page
    while address := page.link("Next") or page.link("Search further"):
        yield (page := user.follow(address))


@pytest.mark.parametrize(
    "typed",
    [
        *("order:42", " order : 42 ", "order #42", "order#42", "order 42", "order:۴۲"),
        *("ｏｒｄｅｒ：４２", "#42", "invoice 42", "order_id=42", "2027-0042", "No. 2027-0042"),
    ],
)
def test_a_key_is_understood_as_people_type_it(typed):
    query = Query.parse(typed, ["emails"])
    for argument in ("Order:{}", '"order_id": {},'):
        assert query.fits("42", "SendInvoice", argument.format(42))
        for other in (420, 142, 42.5, 1.42):
            assert not query.fits("42", "SendInvoice", argument.format(other))


def test_a_key_keeps_its_own_punctuation():
    query = Query.parse("Coupon: A#1:b", [])
    assert query.fits("", "Coupon:A#1:b")
    assert not query.fits("", "Coupon:A#1:c")


@everywhere
def test_jobs_are_found_by_their_error_their_arguments_and_their_batch(site, user):
    error = "No default route: host 'mx.test' gave up after 30 s (code=5)"
    failed, _ = fail(site, error, "other")
    plain = Say({"order_id": 42, "to": "Zoë"}).dispatch().id
    batch = Batch([Say()], name="Spring import").dispatch()
    (member,) = site.queue.find_batch(batch.id).members()
    searches = {
        f"ValueError: {error}": [failed],
        "order_id=42": [plain],
        "default ZOË": [plain],
        "spring import": [batch.id, member.id],
    }
    for typed, found in searches.items():
        assert ids_on(user.get("/search", q=typed)) == found, typed


def test_tab_counts_follow_the_filter(site, user, monkeypatch):
    fail(site, "red", "blue")
    site.queue.dispatch_many([Say("red"), Say("red"), *(Say("blue") for _ in range(30))])
    assert "Waiting 2 Delayed 0 Running 0 Recent Failed 1 " in user.get("/jobs", q="red").text
    monkeypatch.setattr(listing, "REACH", 1)
    assert "Waiting 2+ Delayed 0 " in user.get("/jobs", q="red").text


@everywhere
def test_jobs_are_found_by_class_queue_id_and_model(site, user):
    four, forty_two = saved_order(id=4), saved_order(id=42)
    a, b = Ship(four).dispatch().id, Ship(forty_two).dispatch(queue="post").id
    c = Say({"nested": [forty_two]}).dispatch(queue="post").id
    searches = {
        "SHIP": {a, b},
        "Order:4": {a},
        "order 42": {b, c},
        "ship Order:42": {b},
        "post": {b, c},
        a[:-2].upper(): {a},
        "%": set(),
    }
    for tab in ("waiting", "recent"):
        for typed, found in searches.items():
            assert set(ids_on(user.get("/jobs", state=tab, q=typed))) == found, (tab, typed)
        assert ids_on(user.get("/jobs", state=tab, queue="default")) == [a]
        work_and_record(site)


def test_one_box_searches_every_state_and_a_whole_id_opens_its_job(site, user):
    order = saved_order()
    done = Ship(order).dispatch().id
    work_and_record(site)
    waiting, delayed = Ship(order).dispatch().id, Say(order).dispatch(delay=600).id
    Say().dispatch()
    assert ids_on(user.get("/search", q=f"Order:{order.id}")) == [waiting, delayed, done]
    assert "Arguments" in user.get("/search", q=f" {delayed.upper()} ").text
    assert "No job matches" in user.get("/search", q="Order:0").text


@everywhere
def test_paging_shows_each_job_once(site, user):
    for queue, count in (("a", 12), ("b", 26), ("c", 12)):
        for _ in range(count):
            Raise().dispatch(queue=queue)
    for tab, state in (("waiting", "queued"), ("failed", "failed"), ("recent", "failed")):
        first, second = pages_from(user, user.get("/jobs", state=tab))
        assert sorted(ids_on(first) + ids_on(second)) == sorted(site.admin.ids(state))
        assert ids_on(user.follow(second.link("Previous"))) == ids_on(first)
        work_and_record(site)


@everywhere
def test_a_long_search_goes_on_request_by_request_and_misses_nothing(site, user, monkeypatch):
    monkeypatch.setattr(listing, "REACH", 2)
    jobs = [Raise() if number < 30 or number == 109 else Say() for number in range(110)]
    site.queue.dispatch_many(jobs)
    pages = list(pages_from(user, user.get("/jobs", q="raise")))
    assert [len(page.rows) for page in pages] == [25, 5, 0, 1]
    assert "Searched the first 100 jobs." in pages[2].text
    wanted = [job.id for job in site.jobs() if job.name == "Raise"]
    assert [job_id for page in pages for job_id in ids_on(page)] == wanted
