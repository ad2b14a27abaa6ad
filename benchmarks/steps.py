"""Jobs with durable steps, in the app of `benchmarks.ours`."""

import time

from flask_queueing import Event, Job, step
from flask_queueing.support.chunks import chunks

from .board import BEGAN, ENDED, PAUSED, RESUMED, TENTH
from .ours import Order, app, board, db, dispatch_many, hold, install, queue

__all__ = ["app", "dispatch_many", "hold", "install"]  # The rig calls these too.

CHUNK = 500


class Answered(Event):
    number: int

    def wait_key(self) -> int:
        return self.number


class ManySteps(Job):
    count: int

    def handle(self) -> None:
        is_resumed = board.times[PAUSED]
        board.stamp(RESUMED if is_resumed else BEGAN)
        for number in range(self.count):
            step.run(f"step {number}", number.bit_length)
        if not is_resumed:
            board.stamp(PAUSED)
        step.sleep("pause", 0.2)
        board.stamp(ENDED)


class Renumber(Job):
    rows: int

    def handle(self) -> None:
        board.stamp(BEGAN)
        for order in step.each("orders", db.select(Order), size=CHUNK):
            order.number += 1
            if order.id == self.rows // 10:
                board.stamp(TENTH)
        board.stamp(ENDED)


class Wait(Job):
    number: int

    def handle(self) -> None:
        board.stamp(self.number)
        if self.number % 2:
            step.wait_for("answer", Answered, key=self.number)
        else:
            step.sleep("a day", 86_400)


def many_steps(count):
    ManySteps(count).dispatch()


def add_orders(rows):
    for numbers in chunks(range(rows), 10_000):
        db.session.execute(db.insert(Order), [{"number": number} for number in numbers])
    db.session.commit()


def renumber(rows):
    Renumber(rows).dispatch()


def renumber_in_a_bare_loop():
    """The seconds that the same work takes with no queue, and with a commit for each chunk."""
    start, last = time.perf_counter(), 0
    page = db.select(Order).order_by(Order.id).limit(CHUNK)
    while orders := db.session.scalars(page.where(Order.id > last)).all():
        for order in orders:
            order.number += 1
        last = orders[-1].id
        db.session.commit()
    db.session.rollback()
    return time.perf_counter() - start


def wait(numbers):
    queue.dispatch_many(map(Wait, numbers))
