"""The form as people fill it in, followed to the page, the mail and the PDF."""

import re
import unicodedata
from io import BytesIO

import pytest
from markupsafe import escape
from pypdf import PdfReader

from sample_app.extensions import db
from sample_app.invoice import InvoicePdf
from sample_app.models import Order, OrderLine
from tests.shop.smtp import pages_of, pdf_of


def the_order():
    return db.session.scalars(db.select(Order)).one()


def message_beside(field, page):
    return re.search(rf'id="{field}-error">([^<]*)', page)[1]


@pytest.mark.parametrize(
    "name", ["سارا احمدی", "Иван Петров", "Zoë O'Neil, Jr.", "<b>Ann</b> {{7*7}} <img src=x>"]
)
def test_a_name_is_shown_as_typed_everywhere(submit, fake, smtp, name):
    page = submit(name=name).text
    fake.drain()

    [mail] = smtp.invoices_to("ann@example.com")
    assert f"<bdi>{escape(name)}</bdi>" in page
    assert [to.display_name for to in mail["To"].addresses] == [name]
    assert f"Hello {name}," in mail.get_body().get_content()
    assert name in unicodedata.normalize("NFKC", pages_of(pdf_of(mail))[0])


def test_each_line_of_an_address_takes_its_own_direction(submit):
    page = submit(address="SKU-12 خیابان آزادی، پلاک ۴\r\n\r\n۱۲ تهران، واحد B\r\nIran").text

    assert re.findall(r'<div class="line" dir="(\w+)">([^<]*)', page)[1:] == [
        ("ltr", "SKU-12 خیابان آزادی، پلاک ۴"),
        ("rtl", "۱۲ تهران، واحد B"),
        ("ltr", "Iran"),
    ]


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (" Ann@Example.COM ", "Ann@example.com"),
        ("\u200eann@example.com\u200f", "ann@example.com"),
        ("ann@bücher.example", "ann@xn--bcher-kva.example"),
    ],
)
def test_an_email_address_is_tidied(submit, typed, kept):
    submit(email=typed)
    assert the_order().email == kept


@pytest.mark.parametrize("typed", ["۲", " 2 ", "02", "\u200f٢"])
def test_a_quantity_is_read_however_it_is_typed(submit, typed):
    submit(sencha=typed, assam="", mint="0")
    assert [(line.name, line.quantity) for line in the_order().lines] == [("Spring Sencha", 2)]


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        ("name", "Ann\r\nBcc: eve@example.com", "one line"),
        ("name", "Ann\u2028Lee", "one line"),
        pytest.param("name", "a" * 10_000, "100 characters", id="long name"),
        ("name", "Ann\x00", "control characters"),
        ("name", "  ", "your name"),
        ("name", "\u200b\u200c \u2060\ufeff", "your name"),
        ("name", "\u3164\u2800\ufe0f\u0301", "your name"),
        ("email", "ann@", "after the @-sign"),
        ("email", "ann@example.com, bob@example.com", "one email address"),
        ("email", "zoë@example.com", "before the @-sign"),
        ("sencha", "-1", "whole number"),
        ("sencha", "1.5", "whole number"),
        ("sencha", "1e9", "whole number"),
        ("sencha", "100", "99 tins at most"),
        pytest.param("sencha", "9" * 5000, "99 tins at most", id="long number"),
    ],
)
def test_a_mistake_is_named_and_the_rest_is_kept(submit, fake, field, typed, message):
    page = submit(mint="7", **{field: typed}).text

    assert message in message_beside(field, page)
    assert "1 Main Street" in page
    assert 'value="7"' in page
    fake.assert_nothing_dispatched()


@pytest.mark.parametrize(
    ("answers", "message"),
    [({"sencha": ""}, "Choose at least one tea"), ({"csrf_token": "stale"}, "had expired")],
)
def test_a_form_that_cannot_be_taken_says_why(submit, fake, answers, message):
    page = submit(**answers).text

    assert message in page
    assert 'value="Ann Lee"' in page
    fake.assert_nothing_dispatched()


def test_an_invisible_address_is_refused_and_a_joiner_in_a_name_is_kept(submit):
    assert "where the tea goes" in submit(address="\u200f\r\n\u3164").text
    submit(name="علی\u200cرضا")
    assert the_order().name == "علی\u200cرضا"


def test_a_long_invoice_numbers_its_pages(submit):
    submit()
    order = the_order()
    order.lines += [OrderLine(name="Sample", quantity=1, unit_cents=10) for _ in range(30)]

    first, second = pages_of(InvoicePdf().render(order))

    assert "Page 1 of 2" in first
    assert "Page 2 of 2" in second
    assert "€28.00" in second


def test_an_invoice_loads_no_file(app, submit, tmp_path, monkeypatch):
    submit()
    (secret := tmp_path / "secret.txt").write_text("not for customers")
    html = f'<link rel="attachment" href="{secret.as_uri()}">'
    monkeypatch.setattr("sample_app.invoice.render_template", lambda *_, **__: html)

    assert not PdfReader(BytesIO(InvoicePdf().render(the_order()))).attachments
