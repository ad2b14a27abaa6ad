"""The dashboard in Chromium. Any error in a script, or breach of the policy, fails a test."""

import pytest
from flask import redirect
from flask_wtf import CSRFProtect
from playwright.sync_api import expect

from flask_queueing import Batch
from flask_queueing.dashboard import listing
from flask_queueing.middleware import RateLimited
from flask_queueing.monitoring.recorder import Recorder
from tests.cli.helpers import Raise, announce_worker, fail
from tests.dashboard.helpers import PAGES, mount
from tests.monitoring.helpers import record, work_and_record
from tests.support.browser import chromium, serving
from tests.support.site import Boom, Say, Ship, ran, saved_order
from tests.support.waiting import wait_for

pytest_plugins = ["tests.support.site_fixtures"]

POLICY = "default-src 'self'; require-trusted-types-for 'script'"
COUNT_REQUESTS = """
    window.requestsMade = 0;
    XMLHttpRequest = class extends XMLHttpRequest { made = ++requestsMade };
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def signed_in():
    return [True]


@pytest.fixture
def expected_errors():
    return []


@pytest.fixture
def open_page(site, browser, signed_in, expected_errors):
    mount(site, lambda: signed_in[0], prefix="/ops/queue")

    @site.app.after_request
    def add_the_apps_own_policy(response):
        response.headers.add("Content-Security-Policy", POLICY)
        return response

    problems = []
    with serving(site.app) as address:

        def open_page(path, **options):
            page = browser.new_page(base_url=f"{address}/ops/queue/", **options)
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("console", lambda line: problems.append(line.text))
            page.clock.install()
            page.goto(f".{path}")
            return page

        yield open_page
        for context in browser.contexts:
            context.close()
    assert [line for line in problems if not any(e in line for e in expected_errors)] == []


def hurry(page):
    """Skip the wait for the next live update."""
    page.clock.fast_forward(2000)


def update_until(page, locator):
    """An update that is under way sets the next timer only as it ends, so one skip may miss it."""
    wait_for(lambda: hurry(page) or locator.is_visible(), explain=lambda: page.inner_text("body"))


def press(page, name, *, confirm=False):
    page.get_by_role("button", name=name).first.click()
    if confirm:
        page.get_by_role("button", name="Yes, ").click()


def expect_notice(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)
    page.wait_for_load_state()


def test_a_live_update_keeps_what_the_user_is_in_the_middle_of(site, open_page):
    (first,) = fail(site, "first")
    page = open_page("/jobs?state=failed")
    page.get_by_label("Filter these jobs").fill("half a wor")
    retry = page.locator(f"button[value='{first}']", has_text="Retry")
    retry.focus()
    (second,) = fail(site, "second")
    hurry(page)
    expect(page.get_by_role("link", name="Failures")).to_contain_text("2")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Filter these jobs")).to_have_value("half a wor")
    expect(retry).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Queued 1 job again.")
    assert site.admin.ids("failed") == [second]

    expect(page.get_by_role("alert")).to_contain_text("no worker serves it")
    box = page.get_by_label("Filter these jobs")
    box.fill("half a wor")
    announce_worker(site.driver, seen=site.driver.now() + 600)
    hurry(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(box).to_be_focused()
    expect(box).to_have_value("half a wor")


def test_live_updates_can_be_paused_and_say_when_they_fail(site, open_page, expected_errors):
    page = open_page("/workers")
    page.get_by_role("button", name="Live").click()
    page.add_init_script(COUNT_REQUESTS)
    page.reload()
    page.clock.run_for(10_000)
    assert page.evaluate("requestsMade") == 0
    expected_errors.append("ERR_INTERNET_DISCONNECTED")
    page.context.set_offline(True)
    page.get_by_role("button", name="Paused").click()
    update_until(page, page.get_by_role("button", name="Offline"))
    assert page.evaluate("requestsMade") > 0
    expect(page.get_by_role("heading")).to_have_text("Workers")


def test_it_works_by_keyboard_alone(site, open_page):
    record(site.driver, 4, "failed")
    job_id = Ship(saved_order(id=42)).dispatch().id
    page = open_page("/?span=week")
    keys = page.keyboard

    def tab_to(target):
        for _ in range(40):
            keys.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    keys.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    keys.press("Enter")
    tab_to(page.locator("#failures svg"))
    keys.press("ArrowLeft")
    expect(page.locator("#failures output")).to_contain_text("UTC: ")
    keys.press("/")
    keys.type("order 42")
    with page.expect_navigation():
        keys.press("Enter")
    tab_to(page.get_by_role("button", name="Cancel Ship Order:42"))
    keys.press("Enter")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    for key, name in (("Tab", "Yes, cancel"), ("Tab", "Go back"), ("/", "Go back")):
        keys.press(key)
        expect(page.get_by_role("button", name=name)).to_be_focused()
    hurry(page)
    expect(page.get_by_role("button", name="Held")).to_be_visible()
    keys.press("Escape")
    expect(page.get_by_role("alertdialog")).to_be_hidden()
    assert site.queue.find(job_id).state == "queued"
    for key in ("Enter", "Shift+Tab", "Enter"):
        keys.press(key)
    expect(page.get_by_role("status")).to_have_text("Cancelled the job.")
    assert site.queue.find(job_id).state == "cancelled"


def test_one_click_searches_on_to_the_next_match(site, open_page, monkeypatch):
    monkeypatch.setattr(listing, "REACH", 1)
    site.queue.dispatch_many([*(Say() for _ in range(90)), Raise()])
    page = open_page("/jobs?q=raise")
    page.get_by_role("link", name="Search further").click()
    expect(page.locator("tbody tr")).to_contain_text(["Raise"])


def test_it_works_without_scripts(site, browser):
    fail(site)
    mount(site)
    with serving(site.app) as address, browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{address}/queue/failures")
        page.get_by_role("button", name="Delete all").click()
        page.get_by_role("button", name="Yes, delete all").click()
        expect(page.get_by_role("status")).to_have_text("Deleted 1 job.")


def test_no_page_is_wider_than_a_phone_and_dark_mode_is_dark(site, open_page):
    long = "x" * 60
    batch = Batch([Raise(f"<img src=x>{long * 9}")], name=long).dispatch()
    work_and_record(site)
    Ship(saved_order()).dispatch(queue=long)
    announce_worker(site.driver, host=long, queues=["default"], seen=site.driver.now() + 600)
    page = open_page("/", viewport={"width": 360, "height": 700}, color_scheme="dark")
    for path in [*PAGES, f"/batches/{batch.id}", f"/jobs/{site.admin.ids('failed')[0]}"]:
        page.goto(f".{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 24)")


# Each action: the notice that it shows, and the state behind it


class CrmSync(Raise):
    job_name = "crm:Sync"


class BillingSync(Raise):
    job_name = "billing:Sync"


class Limited(Say):
    def middleware(self):
        return [RateLimited("browser", "1/hour")]


def test_a_double_click_retries_one_job(site, open_page):
    *others, _ = fail(site, "a", "b", "c")
    page = open_page("/jobs?state=failed")
    page.get_by_role("button", name="Retry").first.dblclick()
    expect_notice(page, "Queued 1 job again.")
    # On a quick server, the second click arrives on the next page.
    page.get_by_role("button", name="Retry").first.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.locator("[aria-busy]").count() == 0
    assert sorted(site.admin.ids("failed")) == others


@pytest.mark.parametrize("by_touch", [False, True])
def test_rows_stay_put_under_a_pointer_or_a_finger(site, open_page, by_touch):
    fail(site, "first")
    page = open_page("/jobs?state=failed", has_touch=by_touch, is_mobile=by_touch)
    if not by_touch:
        page.locator("tbody th").hover()
    place = page.get_by_role("button", name="Retry").bounding_box()
    (second,) = fail(site, "second")
    update_until(page, page.get_by_role("button", name="Show changes"))
    (page.touchscreen.tap if by_touch else page.mouse.click)(place["x"] + 9, place["y"] + 9)
    expect_notice(page, "Queued 1 job again.")
    assert site.admin.ids("failed") == [second]

    page.locator("tbody th").hover()
    fail(site, "third")
    update_until(page, page.get_by_role("button", name="Show changes"))
    page.get_by_role("button", name="Show changes").dispatch_event("click")
    expect(page.locator("tbody tr")).to_have_count(3)


def test_a_job_is_retried_from_its_page_until_it_succeeds_or_is_deleted(site, open_page):
    mended, doomed = Boom().dispatch().id, Boom("other").dispatch().id
    site.work()
    ran.append("boom")
    page = open_page(f"/jobs/{mended}")
    press(page, "Retry")
    expect_notice(page, "Queued 1 job again.")
    assert site.work() == ["done"]
    update_until(page, page.get_by_text("This job succeeded"))

    page.goto(f"./jobs/{doomed}")
    press(page, "Delete", confirm=True)
    expect_notice(page, "Deleted 1 job.")
    assert site.counts() == {}


def test_a_running_job_is_only_asked_to_stop(site, open_page):
    Say().dispatch()
    (job,) = site.claim()
    page = open_page("/jobs?state=running")
    press(page, "Cancel", confirm=True)
    expect_notice(page, "Asked the job to stop.")
    expect(page.get_by_text("asked to stop")).to_be_visible()
    assert site.queue.find(job.id).state == "running"
    recorder, ending = Recorder(), site.attempt(job)
    site.settle(job, ending)
    recorder.record([(job, job.read_payload(), ending)], skew=0)
    recorder.flush(site.driver)
    update_until(page, page.get_by_text("This job succeeded"))
    expect(page.locator("tbody tr")).to_contain_text(["done"])


def test_a_question_deletes_only_the_jobs_that_it_named(site, open_page):
    fail(site, "a", "b")
    page = open_page("/failures")
    press(page, "Delete all")
    later = fail(site, "c", "d", "e")
    update_until(page, page.get_by_role("button", name="Held"))
    expect(page.get_by_role("alertdialog")).to_contain_text("Delete 2 failed jobs?")
    press(page, "Yes, delete all")
    expect_notice(page, "Deleted 2 jobs.")
    assert sorted(site.admin.ids("failed")) == later


def test_classes_of_one_name_fail_in_separate_groups(site, open_page):
    site.queue.dispatch_many([CrmSync(), CrmSync()])
    billing = BillingSync().dispatch().id
    site.work()
    page = open_page("/failures")
    expect(page.locator("tbody th")).to_have_text(["billing.Sync", "crm.Sync"])
    page.get_by_role("link", name="crm.Sync").click()
    expect(page.locator("[data-job]")).to_have_count(2)
    press(page, "Delete group", confirm=True)
    expect_notice(page, "Deleted 2 jobs.")
    assert site.admin.ids("failed") == [billing]
    page.goto("./failures")
    press(page, "Retry Sync")
    expect_notice(page, "Queued 1 job again.")
    assert site.admin.ids("queued") == [billing]


def test_run_now_says_what_still_holds_a_job_back(site, open_page):
    site.queue.dispatch_many([Limited("first"), Limited("second")])
    site.work()
    page = open_page("/jobs?state=delayed")
    press(page, "Run now")
    expect_notice(page, "waits for a lock or a limit")
    assert (site.work(), ran) == (["waiting"], ["first"])

    page.goto(f"./jobs/{Say('later').dispatch(delay=600).id}")
    press(page, "Run now")
    expect_notice(page, "Skipped the job's delay. ")
    assert (site.work(), ran) == (["done"], ["first", "later"])

    site.admin.pause()
    page.goto(f"./jobs/{Say().dispatch(delay=600).id}")
    press(page, "Run now")
    expect_notice(page, "but its queue is paused")


def test_resume_says_whether_the_queue_runs_again(site, open_page):
    Say().dispatch()
    page = open_page("/queues")
    press(page, "Pause default")
    expect_notice(page, "Paused.")
    assert site.admin.control().paused == {"default"}
    press(page, "Live")  # The page must not hear of the next pause.
    site.admin.pause()
    press(page, "Resume default")
    expect_notice(page, "still paused, because all queues are")
    assert site.admin.control().pauses("default")
    press(page, "Resume all")
    expect_notice(page, "Resumed.")
    assert not site.admin.control().paused


def test_a_batch_lists_its_members_and_is_retried_or_cancelled(site, open_page):
    members = [Boom(), Say().using(delay=600)]
    batch = Batch(members, name="Import", allow_failures=True).dispatch()
    site.work()
    page = open_page("/batches")
    press(page, "Retry failed")
    expect_notice(page, "Queued 1 job again.")
    assert site.counts() == {"queued": 1, "delayed": 1}
    page.get_by_role("link", name="Import").click()
    page.get_by_role("link", name="Delayed 1").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Cancel", confirm=True)
    expect_notice(page, "Cancelled the batch.")
    expect(page.get_by_role("link", name="Cancelled 2")).to_be_visible()
    assert site.queue.find_batch(batch.id).state == "cancelled"
    assert site.counts() == {"cancelled": 2}


@pytest.mark.parametrize("with_flask_wtf", [False, True])
def test_after_a_lost_cookie_the_page_comes_back_and_works(site, open_page, with_flask_wtf):
    if with_flask_wtf:
        CSRFProtect(site.app)
    page = open_page("/queues")
    press(page, "Live")  # An update would fetch new cookies.
    page.context.clear_cookies()
    press(page, "Pause all")
    expect_notice(page, "Nothing changed: the form was out of date")
    assert not site.admin.control().paused
    page.reload()
    press(page, "Pause all")
    expect_notice(page, "Paused.")
    assert site.admin.control().paused == {"*"}


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_signed_out_page_stops_showing_data(
    site, open_page, signed_in, expected_errors, is_paused
):
    fail(site, "a secret")
    expected_errors.append("403")
    page = open_page("/failures")
    press(page, "Live" if is_paused else "Delete all")
    signed_in[0] = redirect("/login") if is_paused else False
    update_until(page, page.get_by_text("You are signed out"))
    assert "a secret" not in page.content()
    expect(page.locator(".badge")).to_have_count(0)
