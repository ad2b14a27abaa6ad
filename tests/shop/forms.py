import re

ANSWERS = {
    "name": "Ann Lee",
    "email": "ann@example.com",
    "address": "1 Main Street\r\nGalway",
    "sencha": "2",
}


def fill_in(page, **answers):
    """The order form on `page` as a browser would send it."""
    hidden = re.findall(r'<input id="\w+" name="(\w+)"[^>]* type="hidden" value="([^"]*)"', page)
    return dict(hidden) | ANSWERS | answers


def order_in_browser(page, name="Ann Lee"):
    """Fill in and send the order form that a browser shows."""
    page.get_by_label("Spring Sencha", exact=True).fill("2")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Email").fill("ann@example.com")
    page.get_by_label("Address").fill("1 Main Street")
    press(page, "Place order")


def press(page, button):
    """Press a button that leads to a new page."""
    with page.expect_navigation():
        page.get_by_role("button", name=button).first.click()
