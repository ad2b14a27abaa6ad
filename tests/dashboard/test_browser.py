"""The dashboard in Chromium. Any error in a script, or breach of the policy, fails a test."""

import pytest
from playwright.sync_api import expect

from flask_queueing import Batch
from flask_queueing.dashboard import listing
from tests.cli.helpers import Raise, announce_worker, fail
from tests.dashboard.helpers import PAGES, mount
from tests.monitoring.helpers import record, work_and_record
from tests.support.browser import chromium, serving
from tests.support.site import Say, Ship, saved_order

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
def open_page(site, browser, signed_in):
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
            page.on("console", lambda line: signed_in[0] and problems.append(line.text))
            page.clock.install()
            page.goto(f".{path}")
            return page

        yield open_page
        for context in browser.contexts:
            context.close()
    assert problems == []


def hurry(page):
    """Skip the wait for the next live update."""
    page.clock.fast_forward(2000)


def test_a_live_update_keeps_what_the_user_is_in_the_middle_of(site, open_page):
    (first,) = fail(site, "first")
    page = open_page("/jobs?state=failed")
    page.get_by_label("Filter these jobs").fill("half a wor")
    retry = page.locator(f"button[value='{first}']", has_text="Retry")
    retry.focus()
    (second,) = fail(site, "second")
    hurry(page)
    expect(page.locator("tbody tr")).to_contain_text(["second", "first"])
    expect(page.get_by_role("link", name="Failures")).to_contain_text("2")
    expect(page.get_by_label("Filter these jobs")).to_have_value("half a wor")
    expect(retry).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Queued 1 job again.")
    assert site.admin.ids("failed") == [second]

    expect(page.get_by_role("alert")).to_contain_text("no worker serves it")
    retry = page.get_by_role("button", name="Retry")
    retry.focus()
    announce_worker(site.driver, seen=site.driver.now() + 600)
    hurry(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(retry).to_be_focused()


def test_live_updates_can_be_paused_and_say_when_they_fail(site, open_page, signed_in):
    page = open_page("/workers")
    page.get_by_role("button", name="Live").click()
    page.add_init_script(COUNT_REQUESTS)
    page.reload()
    page.clock.run_for(10_000)
    assert page.evaluate("requestsMade") == 0
    signed_in[0] = False
    page.get_by_role("button", name="Paused").click()
    hurry(page)
    expect(page.get_by_role("button", name="Offline")).to_be_visible()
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
    keys.press("Tab")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    hurry(page)
    expect(page.get_by_role("button", name="Held")).to_be_visible()
    keys.press("Escape")
    expect(page.get_by_role("alertdialog")).to_be_hidden()
    assert site.queue.find(job_id).state == "queued"
    for key in ("Enter", "Tab", "Tab", "Enter"):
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
    Batch([Raise(f"<img src=x>{long * 9}")], name=long).dispatch()
    work_and_record(site)
    Ship(saved_order()).dispatch(queue=long)
    announce_worker(site.driver, host=long, queues=["default"], seen=site.driver.now() + 600)
    page = open_page("/", viewport={"width": 360, "height": 700}, color_scheme="dark")
    for path in [*PAGES, f"/jobs/{site.admin.ids('failed')[0]}"]:
        page.goto(f".{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 24)")
