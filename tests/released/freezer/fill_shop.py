"""Brings the shop's database into the state that `test_frozen_shop.py` starts from."""

from sample_app.extensions import db, queue
from sample_app.models import Order
from tests.released.deployment import attempts_of
from tests.released.shop import APP, open_shop, shop_settings
from tests.shop.forms import fill_in
from tests.shop.smtp import SmtpServer
from tests.support import free_port


def fill_shop(release, store, folder):
    """Returns the address of each order's page."""
    with SmtpServer() as smtp:
        settings = shop_settings(store, smtp)
        with open_shop(settings) as app, release.cli(APP, settings) as cli:
            assert cli.spawn("flask", "init-db").wait() == 0
            cli.run("migrate")

            pages = {"sent": place_order(app, "sent")}
            cli.run("work", "--stop-when-empty")

            pages["failed"] = place_order(app, "failed")
            cli.run("work", "--stop-when-empty", "--queue", "mail,default")
            while (invoice := fail_to_mail(app, cli)).state != "failed":
                invoice.run_now()

            pages["retrying"] = place_order(app, "retrying")
            fail_to_mail(app, cli)

            pages["new"] = place_order(app, "new")
            shrink_the_invoices(app)
    return pages


def place_order(app, customer):
    client = app.test_client()
    form = fill_in(client.get("/").text, email=f"{customer}@example.com", address="1 Main Street")
    return client.post("/", data=form).location


def fail_to_mail(app, cli):
    """Try the waiting invoice once while the mail server is down, and return its job."""
    flags = "--stop-when-empty", "--json", "--queue", "emails"
    worker = cli.run("work", *flags, env={"MAIL_PORT": free_port()})
    [attempt] = attempts_of(worker)
    with app.app_context():
        return queue.find(attempt["id"])


def shrink_the_invoices(app):
    """A real PDF is far too large to review, and the shop never looks inside a stored one."""
    with app.app_context():
        for order in db.session.scalars(db.select(Order)).all():
            if order.invoice_pdf:
                order.invoice_pdf = f"%PDF for {order.email}".encode()
        db.session.commit()
