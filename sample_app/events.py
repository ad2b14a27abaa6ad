from flask_queueing import Event

from .models import Order


class OrderPlaced(Event):
    order: Order
