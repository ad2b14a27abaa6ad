"""The demo's own pages, with no worker behind them."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from flask_queueing.mail import send_now
from sample_app.demo.app import prepare_data_folder
from sample_app.demo.mail_server import MailServer
from sample_app.demo.web import Web
from sample_app.extensions import db, queue
from sample_app.jobs import SendInvoice
from sample_app.mailer import write_mail
from tests.shop.forms import order_in_browser
from tests.shop.orders import add_order, all_orders
from tests.support import Redis
from tests.support.browser import serving


@pytest.fixture
def open_demo(tmp_path, monkeypatch, page):
    """Shows the demo's first page, and gives its address."""
    with ExitStack() as stack:

        def open_demo(**environment):
            defaults = {"DEMO_DIR": str(tmp_path), "QUEUE_CONNECTION": "database"}
            for name, value in (defaults | environment).items():
                monkeypatch.setenv(name, value)
            mail_server = MailServer(tmp_path / "inbox")
            address = stack.enter_context(serving(lambda *request: web(*request)))
            prepare_data_folder(int(address.rpartition(":")[2]), mail_server.port)
            mail_server.switch("healthy")
            stack.callback(mail_server.switch, "down")
            web = Web(mail_server)
            for app in web.inline, web.queued:
                stack.enter_context(app.app_context())
                stack.callback(db.engine.dispose)
                stack.callback(db.session.remove)
            stack.callback(page.close)
            page.goto(address)
            return address

        yield open_demo


def test_the_inbox_shows_a_long_name_and_pages_through_everything(open_demo, page):
    address, name = open_demo(), "Екатерина Владимировна Соколова"
    repeated = write_mail(add_order(name=name), "thanks", "Repeated")
    others = [write_mail(add_order(name='Lee, "Ann"'), "thanks", "Other") for _ in range(20)]
    for number, message in enumerate([repeated, *others, repeated]):
        send_now(message)
        sale = {"data": {"invoice": f"No. {number}", "cents": 1}}
        page.request.post(
            f"{address}/demo/accounting", headers={"Idempotency-Key": str(number)}, **sale
        )

    page.get_by_role("link", name="Inbox").click()
    assert page.locator("#mails bdi").all_text_contents()[:2] == [name, 'Lee, "Ann"']
    expect(page.get_by_text("Same Message-ID again")).to_have_count(1)
    page.get_by_label("Pages of sales").get_by_text("Next").click()
    expect(page.locator("#sales")).to_contain_text("No. 0")
    page.get_by_label("Pages of mail").get_by_text("Next").click()
    expect(page.locator("#mails tr")).to_have_count(2)
    page.get_by_role("link", name="Repeated").click()
    expect(page.locator("dd bdi")).to_have_text(["Slow Kettle, Ltd.", name])


def test_with_redis_down_the_panel_says_so_and_queues_nothing(open_demo, page):
    with Redis() as redis, redis.database() as url:
        open_demo(QUEUE_CONNECTION="redis", QUEUE_REDIS_URL=url)
        redis.stop()
        order_in_browser(page)
        timeline = page.locator("#timeline")
        expect(timeline).to_contain_text("In the outbox")
        expect(page.locator("#payment-steps")).to_contain_text("The queue cannot be reached")

        again = page.get_by_role("button", name="Dispatch this invoice again")
        here = f"/demo/orders/{all_orders()[0].token}"
        for action in f"{here}/dispatch", f"{here}/skip-days", "/demo/jobs/1/skip-wait":
            page.locator("#notices").evaluate("notices => notices.replaceChildren()")
            again.evaluate("(button, action) => button.formAction = action", action)
            again.click()
            expect(page.locator("#notices")).to_contain_text("The queue cannot be reached")

        expect(timeline).not_to_contain_text("Queued")
        redis.start()


def test_the_panel_says_when_it_did_nothing(open_demo, page):
    address, order = open_demo(), add_order()
    queue.find(SendInvoice(order).dispatch().id).cancel()
    page.goto(f"{address}/orders/{order.token}")
    expect(page.locator("#timeline")).to_contain_text("Cancelled")

    again = page.get_by_role("button", name="Dispatch this invoice again")
    again.evaluate("button => button.formAction = '/demo/jobs/gone/skip-wait'")
    again.click()
    expect(page.locator("#notices")).to_have_text("That wait was already over.")

    page.locator("#demo [name=csrf_token]").evaluate("field => field.value = 'stale'")
    page.get_by_role("button", name="Down").click()
    expect(page.locator("#notices")).to_contain_text("That page had expired. Nothing was done.")
    expect(page.get_by_role("button", name="Healthy")).to_have_attribute("aria-pressed", "true")


def test_it_answers_under_no_other_host_name(open_demo, page):
    assert page.request.get(open_demo(), headers={"Host": "other.example"}).status == 400
