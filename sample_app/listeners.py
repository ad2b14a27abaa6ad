"""What follows from an order. Each is found by the annotation on its `handle`."""

import json
from urllib.request import Request, urlopen

from flask import current_app

from flask_queueing import Listener, QueuedListener, once
from flask_queueing.middleware import WithoutOverlapping

from .events import OrderPlaced
from .extensions import db
from .mailer import mail_customer
from .models import LoyaltyAccount


class SendOrderConfirmation(QueuedListener):
    queue = "mail"
    tries = 5
    backoff = (10, 60, 300, 900)

    def handle(self, event: OrderPlaced) -> None:
        mail_customer(event.order, "confirmation", f"We have your order {event.order.number}")

    def failed(self, event: OrderPlaced, error: BaseException) -> None:
        event.order.mail_problem = f"Sending the confirmation failed: {error}"


class AwardLoyaltyPoints(QueuedListener):
    def middleware(self, event: OrderPlaced) -> list[WithoutOverlapping]:
        # Two orders of one customer must not both read the old balance.
        return [WithoutOverlapping(event.order.email.lower())]

    def handle(self, event: OrderPlaced) -> None:
        if not once(f"loyalty:{event.order.id}"):
            return
        email = event.order.email.lower()
        account = db.session.get(LoyaltyAccount, email) or LoyaltyAccount(email=email, points=0)
        account.points += event.order.points
        db.session.add(account)


class NotifyAccounting(QueuedListener):
    tries = 10

    def should_queue(self, event: OrderPlaced) -> bool:
        return bool(current_app.config["ACCOUNTING_URL"])

    def handle(self, event: OrderPlaced) -> None:
        order = event.order
        sale = {"invoice": order.number, "cents": order.total_cents}
        request = Request(
            current_app.config["ACCOUNTING_URL"],
            data=json.dumps(sale).encode(),
            headers={"Content-Type": "application/json", "Idempotency-Key": str(order.id)},
        )
        urlopen(request, timeout=10).close()


class LogOrder(Listener):
    """Too light to be worth a job, so it runs in the request."""

    after_commit = True

    def handle(self, event: OrderPlaced) -> None:
        current_app.logger.info("Order %s placed", event.order.number)
