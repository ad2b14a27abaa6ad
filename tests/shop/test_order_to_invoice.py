"""From the real form, through a real worker, to a real SMTP server."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest

from sample_app.extensions import db
from sample_app.jobs import SendInvoice
from sample_app.models import Order
from tests.shop.running import RunningShop
from tests.shop.smtp import pages_of, pdf_of
from tests.support import wait_for


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(lambda name: RunningShop(stack, name, tmp_path_factory.mktemp(name)))


@pytest.fixture(params=["database", "redis"])
def shop(request, shops):
    return shops(request.param)


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def invoices_for(shop, form):
    shop.catch_up()
    return shop.smtp.invoices_to(form["email"])


def test_an_order_gets_its_invoice_and_a_confirmation(shop):
    form = shop.fill_in(name="Иван Петров", sencha="2", mint="3")
    page = shop.submit(form)
    shop.wait_until_sent(page)

    [mail] = invoices_for(shop, form)
    [text] = pages_of(pdf_of(mail))
    for expected in ("Иван Петров", "1 Main Street", "Garden Mint", "€21.30", "€8.66", "€46.30"):
        assert expected in text
    assert page in mail.get_body().get_content()
    assert shop.get(f"{page}/invoice.pdf") == pdf_of(mail)
    wait_for(lambda: len(shop.smtp.mails_to(form["email"])) == 2)


def test_the_invoice_follows_when_the_mail_server_is_back(shop):
    form = shop.fill_in()
    with stopped(shop.smtp):
        page, attempt = shop.order_that_fails(form)
        assert "ConnectionRefusedError" in attempt["error"]
        assert b"On its way" in shop.get(page)

    shop.skip_the_wait(attempt)
    shop.wait_until_sent(page)

    assert len(invoices_for(shop, form)) == 1


def test_a_mail_server_that_never_greets_costs_one_attempt(shop):
    form = shop.fill_in()
    with stopped(shop.smtp), socket.create_server(("127.0.0.1", shop.smtp.port)):
        page, attempt = shop.order_that_fails(form)
        assert "SMTPServerDisconnected" in attempt["error"]

    shop.skip_the_wait(attempt)
    shop.wait_until_sent(page)

    assert len(invoices_for(shop, form)) == 1


def test_a_mail_server_that_hangs_up_before_quit_gets_one_mail(shop, monkeypatch):
    monkeypatch.setattr(shop.smtp, "hangs_up_before_quit", True)
    form = shop.fill_in()

    shop.wait_until_sent(shop.submit(form))

    assert len(invoices_for(shop, form)) == 1


def test_a_rolled_back_order_mails_nothing(shop):
    with shop.app.app_context():
        order = Order(fingerprint="undone", name="Ann", email="undone@example.com", address="Here")
        db.session.add(order)
        db.session.flush()
        job = SendInvoice(order).dispatch()
        db.session.rollback()

    shop.catch_up()

    assert job.id not in shop.worker.output
    assert shop.smtp.mails_to("undone@example.com") == []


def test_submitting_at_the_same_moment_makes_one_order_and_one_invoice(shop):
    form = shop.fill_in()

    with ThreadPoolExecutor(4) as pool:
        pages = set(pool.map(shop.submit, [form] * 4))

    assert len(pages) == 1
    assert len(invoices_for(shop, form)) == 1


def test_an_order_placed_while_redis_is_down_gets_its_invoice(shops):
    shop = shops("redis")
    form = shop.fill_in()
    with stopped(shop.redis):
        page = shop.submit(form)
        assert b"On its way" in shop.get(page)

    shop.wait_until_sent(page)

    assert len(invoices_for(shop, form)) == 1


def test_twenty_invoices_load_weasyprint_once_and_only_in_the_workers_child(shops):
    shop = shops("database")
    for page in [shop.submit(shop.fill_in()) for _ in range(20)]:
        shop.wait_until_sent(page)
        assert shop.get(f"{page}/invoice.pdf").startswith(b"%PDF")

    def loaders(what, process):
        return [
            int(pid) for pid in re.findall(rf"{what} is loaded in process (\d+)", process.stderr)
        ]

    supervisor, child = loaders("The shop", shop.worker)
    assert supervisor == shop.worker.pid
    assert loaders("WeasyPrint", shop.worker) == [child]
    assert loaders("WeasyPrint", shop.web) == []
