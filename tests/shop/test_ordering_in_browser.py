"""Going back, sending again and ordering again."""

import pytest
from playwright.sync_api import expect

from sample_app.jobs import SendInvoice
from tests.shop.forms import order_in_browser, press
from tests.shop.orders import all_orders
from tests.support.browser import serving


@pytest.fixture
def ordered(app, fake, page):
    """The address of a first order's page, where the browser now is."""

    @app.after_request
    def make_back_fetch_the_form_again(response):
        response.cache_control.no_store = True
        return response

    with serving(app) as address:
        page.goto(address)
        order_in_browser(page)
        yield page.url


def test_back_and_resend_gives_the_first_order_and_a_way_to_order_again(ordered, page, fake):
    page.go_back()
    expect(page.locator("#earlier")).to_contain_text(f"Order {all_orders()[0].number} is placed")
    press(page, "Place order")

    expect(page.locator("#notices")).to_contain_text("We already have this order")
    assert (page.url, len(all_orders())) == (ordered, 1)
    fake.assert_dispatched(SendInvoice, times=1)

    page.get_by_role("link", name="start a new order").click()
    expect(page.locator("#total")).to_have_text("€25.00")
    press(page, "Place order")
    second = page.url
    page.go_back()
    press(page, "Place order")

    assert page.url == second != ordered
    assert len(all_orders()) == 2


def test_typing_it_all_again_after_a_reload_is_still_the_first_order(ordered, page):
    page.go_back()
    page.reload()
    page.get_by_label("Spring Sencha", exact=True).fill("")
    press(page, "Place order")
    expect(page.get_by_role("alert")).to_contain_text("No new order was placed")

    order_in_browser(page)

    assert (page.url, len(all_orders())) == (ordered, 1)


def test_the_logo_leads_to_a_new_order(ordered, page):
    page.get_by_role("link", name="Slow Kettle").click()
    expect(page.locator("#earlier")).to_have_count(0)
    order_in_browser(page)
    assert len(all_orders()) == 2
