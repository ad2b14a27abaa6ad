"""Today's shop opens a database that a release of it wrote, and mails what is still owed.

Each order's customer is named for its state. See `freezer/fill_shop.py`.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from sample_app.extensions import db
from tests.released.frozen import FORMATS, Frozen
from tests.released.shop import APP, open_shop, shop_settings
from tests.shop.orders import add_order
from tests.shop.smtp import SmtpServer, pages_of, pdf_of
from tests.support import wait_for

ORDERS = """
    SELECT orders.id, token, fingerprint, placed_at, orders.name, email, address, vat_percent,
        order_lines.name, quantity, unit_cents
    FROM orders JOIN order_lines ON order_id = orders.id ORDER BY order_lines.id
"""


def rows(store, query):
    with sa.create_engine(store.database_url, poolclass=sa.NullPool).connect() as connection:
        return connection.exec_driver_sql(query).all()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("format_name", FORMATS)
def test_the_orders_stay_and_their_invoices_are_mailed(format_name, store, queue_cli):
    frozen = Frozen(format_name, "shop")
    frozen.load(store)
    orders, pages = rows(store, ORDERS), frozen.ids
    assert len(orders) == len(pages) == 4

    with SmtpServer() as smtp, open_shop(settings := shop_settings(store, smtp)) as app:
        cli, browser = queue_cli(APP, settings), app.test_client()
        cli.run("migrate")
        worker = cli.work()

        def wait_until_sent(customer):
            wait_for(lambda: "We mailed it" in browser.get(pages[customer]).text, explain=report)

        def report():
            return str(worker)

        for customer in "sent", "retrying", "new":
            wait_until_sent(customer)
        assert rows(store, "SELECT email FROM orders WHERE needs_review") == [
            ("failed@example.com",)
        ]

        assert app.test_cli_runner().invoke(args=["queue", "retry", "all"]).exit_code == 0
        wait_until_sent("failed")
        wait_for(lambda: len(smtp.mails) >= 5, explain=report)
        wait_for(lambda: len(rows(store, "SELECT * FROM loyalty_accounts")) == 4, explain=report)
        assert worker.stop() == 0
        app.config.update(OFFICE_IS_OPEN=True, WTF_CSRF_ENABLED=False)
        browser.post(f"/office{pages['sent']}/paid")
        assert "We received it" in browser.get(pages["sent"]).text
        assert browser.get(f"{pages['sent']}/invoice.pdf").data == b"%PDF for sent@example.com"

    # Two customers were also owed a confirmation.
    mailed = {customer: len(smtp.mails_to(f"{customer}@example.com")) for customer in pages}
    assert mailed == {"sent": 0, "failed": 1, "retrying": 2, "new": 2}
    for address in "failed@example.com", "retrying@example.com":
        [invoice] = smtp.invoices_to(address)
        assert pdf_of(invoice) == f"%PDF for {address}".encode()
    [invoice] = smtp.invoices_to("new@example.com")
    assert "€25.00" in pages_of(pdf_of(invoice))[0]

    assert rows(store, ORDERS) == orders
    assert rows(store, "SELECT points FROM loyalty_accounts") == [(25,)] * 4
    assert rows(store, "SELECT email FROM orders WHERE needs_review") == []


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_processes_that_start_together_all_get_the_new_columns(store):
    with SmtpServer() as smtp:
        settings = shop_settings(store, smtp)
        with open_shop(settings) as app, app.app_context():
            db.create_all()
            token = add_order().token
            for column in "resent_at", "invoice_problem", "paid_at":
                db.session.execute(sa.text(f"ALTER TABLE orders DROP COLUMN {column}"))
            db.session.commit()

        def start_and_show_the_order(_):
            with open_shop(settings) as app:
                return app.test_client().get(f"/orders/{token}").status_code

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(start_and_show_the_order, range(3))) == [200] * 3
