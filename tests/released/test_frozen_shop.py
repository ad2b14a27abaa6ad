"""Today's shop opens a database that a release of it wrote, and mails what is still owed.

Each order's customer is named for its state. See `freezer/fill_shop.py`.
"""

import pytest
import sqlalchemy as sa

from tests.released.frozen import FORMATS, Frozen
from tests.released.shop import APP, open_shop, shop_settings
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
