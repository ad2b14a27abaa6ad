"""The sample shop as it is, with a way to place orders that sends nothing but their invoices."""

from sample_app import create_app
from sample_app.catalogue import CATALOGUE
from sample_app.extensions import db
from sample_app.jobs import SendInvoice
from sample_app.models import Order, OrderLine

app = create_app()


def install():
    app.app_context().push()
    db.create_all()


def place_orders(count):
    for number in range(count):
        order = Order(
            fingerprint=str(number),
            name="A Customer",
            email="customer@example.com",
            address="1 High Street\nGalway",
            lines=[
                OrderLine(name=product.name, quantity=2, unit_cents=product.cents)
                for product in CATALOGUE[:5]
            ],
        )
        db.session.add(order)
        SendInvoice(order).dispatch()
        db.session.commit()
