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
