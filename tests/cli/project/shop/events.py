from flask_queueing import Event


class OrderPlaced(Event):
    number: int


class OrderLost(Event):
    pass
