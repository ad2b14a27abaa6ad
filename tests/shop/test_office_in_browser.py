"""Each action of the back office: the notice that it shows, and the state behind it."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from sample_app.events import PaymentReceived
from sample_app.extensions import db, queue
from sample_app.jobs import GenerateMonthlyReport, SendInvoice
from sample_app.models import LoyaltyAccount, Report, utcnow
from sample_app.reports import month_before
from tests.shop.forms import order_in_browser, press
from tests.shop.orders import add_order, all_orders
from tests.support import Redis, wait_for
from tests.support.browser import serving


@pytest.fixture
def app(make_app):
    return make_app(OFFICE_IS_OPEN=True)


@pytest.fixture
def address(app, fake):
    with serving(app) as address:
        yield address


def notice(page):
    return page.locator("#notices")


def test_marking_an_order_paid_twice_thanks_once(address, page, fake, smtp):
    page.goto(address)
    order_in_browser(page)
    [order] = all_orders()
    stale = page.context.new_page()
    for each in page, stale:
        each.route("**/live.js", lambda route: route.abort())
        each.goto(f"{address}/office/?search=ann")

    press(page, "Mark paid")
    press(stale, "Mark paid")
    fake.drain()

    expect(notice(page)).to_have_text(f"Order {order.number} is marked as paid.")
    expect(notice(stale)).to_have_text(f"Order {order.number} was already marked as paid.")
    expect(page.locator("#orders")).to_contain_text("Paid")
    assert page.url.endswith("?search=ann")
    fake.assert_dispatched(PaymentReceived, times=1)
    assert sum("Thank you for paying" in mail["Subject"] for _, mail in smtp.mails) == 1


def test_resending_twice_while_the_mail_is_down(make_app, queue_cli, page, smtp):
    app = make_app(OFFICE_IS_OPEN=True)
    settings = smtp.settings | {"SECRET_KEY": "for tests only"}
    cli = queue_cli("sample_app", settings | {"DATABASE_URL": app.config["DATABASE_URL"]})
    with app.app_context(), serving(app) as address:
        for _ in range(2):
            add_order(needs_review=True, invoice_pdf=b"%PDF")
        page.goto(f"{address}/office/")
        review = page.locator("#review")
        smtp.stop()
        try:
            press(page, "Resend all")
            expect(notice(page)).to_have_text("2 invoices will be tried again.")
            cli.work()
            expect(review).to_contain_text("0 of 2 done, 2 waiting to retry")
            press(page, "Resend all")
        finally:
            smtp.start()

        expect(notice(page)).to_contain_text("Nothing more was queued")
        expect(review).to_contain_text("Connection refused")
        assert smtp.mails == []
        for job_id in db.session.scalars(db.text("SELECT id FROM queue_jobs")).all():
            if job := queue.find(job_id):
                job.run_now()
        expect(review).to_contain_text("2 of 2 done")
        assert len(smtp.mails) == 2


def test_an_invoice_that_already_has_a_job_does_not_count_as_resent(address, page, fake):
    SendInvoice(add_order(needs_review=True)).dispatch(delay=60)
    page.goto(f"{address}/office/")
    press(page, "Resend all")
    expect(page.locator("#review")).to_contain_text("0 of 1 done")
    fake.assert_dispatched(SendInvoice, times=1)


def test_an_invoice_that_is_cancelled_or_lost_needs_review(address, page, fake, smtp):
    order = add_order()
    add_order(placed_at=utcnow() - timedelta(minutes=61))
    job = SendInvoice(order).dispatch()
    page.goto(f"{address}/orders/{order.token}")
    expect(page.locator("#invoice")).to_contain_text("On its way")

    queue.find(job.id).cancel()

    expect(page.locator("#invoice")).to_contain_text("Needs review")
    page.goto(f"{address}/office/")
    expect(page.locator("#review")).to_contain_text("Its job was cancelled.")
    press(page, "Resend all")
    expect(notice(page)).to_have_text("2 invoices will be tried again.")
    fake.drain()
    assert [order.invoice_state for order in all_orders()] == ["sent", "sent"]


def test_a_report_names_its_month(address, page, fake):
    month = month_before(utcnow().date())
    page.goto(f"{address}/office/")
    page.get_by_label("Month").select_option(str(month))
    page.get_by_label("When").select_option("300")
    press(page, "Make report")

    expect(notice(page)).to_have_text(f"The report for {month:%B %Y} will be made in 5 minutes.")
    expect(page.locator("#reports")).to_contain_text(f"for {month:%B %Y}: delayed")
    fake.drain()
    expect(page.get_by_role("link", name=f"{month:%B %Y} (CSV)")).to_be_visible()


def test_an_expired_form_gives_a_page_of_ours(address, page, fake):
    page.route("**/live.js", lambda route: route.abort())
    page.goto(f"{address}/office/")
    page.context.clear_cookies()
    press(page, "Make report")

    expect(page.get_by_role("heading", name="That page had expired")).to_be_visible()
    fake.assert_nothing_dispatched()
    page.get_by_role("link", name="Back to the office").click()
    press(page, "Make report")
    fake.assert_dispatched(GenerateMonthlyReport, times=1)


def test_every_list_pages_through_everything(address, page):
    for number in range(11):
        add_order(name=f"Customer {number}", needs_review=True)
        db.session.add(LoyaltyAccount(email=f"{number}@example.com", points=number))
        db.session.add(Report(month=date(2020, number + 1, 1), csv="", made_at=utcnow()))
    db.session.commit()
    page.goto(f"{address}/office/")

    for name in "orders", "invoices", "reports", "customers":
        page.get_by_label(f"Pages of {name}").get_by_text("Next").click()
        expect(page.get_by_label(f"Pages of {name}")).to_contain_text("Page 2 of 2")

    expect(page.locator("#orders bdi")).to_have_text(["Customer 0"])
    expect(page.locator("#review bdi")).to_have_text(["Customer 10"])
    expect(page.locator("#reports")).to_contain_text("January 2020")
    expect(page.locator("#loyalty td")).to_have_text(["0@example.com", "0 points"])
    page.get_by_label("Search orders").fill("customer 7")
    press(page, "Search")
    expect(page.locator("#orders bdi")).to_have_text(["Customer 7"])


def test_rows_stay_put_under_the_pointer(address, page):
    add_order(name="First")
    page.goto(f"{address}/office/")
    page.get_by_role("button", name="Mark paid").hover()

    add_order(name="Second", needs_review=True)

    expect(page.locator("#review")).to_contain_text("Second")
    expect(page.locator("#orders bdi")).to_have_text(["First"])
    page.mouse.move(0, 0)
    expect(page.locator("#orders bdi")).to_have_text(["Second", "First"])


def test_while_redis_is_down_orders_show_and_actions_wait(make_app, queue_cli, page, smtp):
    with Redis() as redis, redis.database() as url:
        app = make_app(QUEUE_CONNECTION="redis", QUEUE_REDIS_URL=url, OFFICE_IS_OPEN=True)
        with app.app_context(), serving(app) as address:
            add_order(needs_review=True, invoice_pdf=b"%PDF")
            page.goto(f"{address}/office/")
            press(page, "Make report")
            redis.stop()

            for button in "Resend all", "Make report":
                press(page, button)
                expect(notice(page)).to_contain_text("when the queue is back")
            expect(page.locator("#outage")).to_contain_text("The queue cannot be reached")
            expect(page.locator("#orders")).to_contain_text("Ann Lee")
            press(page, "Mark paid")
            assert all_orders()[0].paid_at

            redis.start()
            names = "SECRET_KEY", "DATABASE_URL", "QUEUE_CONNECTION", "QUEUE_REDIS_URL"
            queue_cli("sample_app", smtp.settings | {n: app.config[n] for n in names}).work()
            expect(page.locator("#outage")).to_be_empty()
            expect(page.locator("#review")).to_contain_text("1 of 1 done")
            wait_for(lambda: len(smtp.mails) == 1)
