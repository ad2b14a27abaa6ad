from flask_queueing import Event

from .models import Order


class OrderPlaced(Event):
    order: Order


class PaymentReceived(Event):
    order_id: int

    def wait_key(self) -> int:
        return self.order_id
