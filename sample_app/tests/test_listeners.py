from sample_app.events import OrderPlaced
from sample_app.extensions import db
from sample_app.listeners import NotifyAccounting, SendOrderConfirmation
from sample_app.models import LoyaltyAccount


def test_an_order_is_confirmed_by_mail(place_order, fake, outbox):
    place_order()
    fake.assert_dispatched(SendOrderConfirmation, queue="mail")

    fake.drain()

    [confirmation] = [message for message in outbox if not message.attachments]
    assert "2 × Spring Sencha, €25.00" in confirmation.body


def test_each_order_earns_its_points_once(place_order, fake):
    place_order(email="Ann@example.com")
    OrderPlaced(place_order(email="ann@example.com")).dispatch()

    fake.drain()

    assert db.session.get(LoyaltyAccount, "ann@example.com").points == 25 + 25


def test_accounting_is_called_only_once_it_has_an_address(app, place_order, fake):
    place_order()
    fake.assert_not_dispatched(NotifyAccounting)

    app.config["ACCOUNTING_URL"] = "https://accounting.example/sales"
    place_order()
    fake.assert_dispatched(NotifyAccounting, times=1)


def test_an_order_is_logged_without_a_worker(place_order, caplog):
    order = place_order()
    assert f"Order {order.number} placed" in caplog.text
