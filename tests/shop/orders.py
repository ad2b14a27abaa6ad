import secrets

from sample_app.extensions import db
from sample_app.models import Order, OrderLine


def add_order(**values):
    """An order with no jobs."""
    order = Order(
        fingerprint=secrets.token_hex(),
        lines=[OrderLine(name="Spring Sencha", quantity=2, unit_cents=1250)],
        **{"name": "Ann Lee", "email": "ann@example.com", "address": "1 Main Street"} | values,
    )
    db.session.add(order)
    db.session.commit()
    return order


def all_orders():
    db.session.rollback()  # Forgets what was read before the browser acted.
    return db.session.scalars(db.select(Order).order_by(Order.id)).all()
