"""Pydantic arguments, queued mail and saved schedules, in the app of `benchmarks.ours`."""

import time

from flask_mail import Mail
from pydantic import BaseModel

from flask_queueing.mail import Message, SendMail

from .ours import Tiny, app, db, dispatch, dispatch_many, hold, install, queue

__all__ = ["app", "dispatch", "dispatch_many", "hold", "install"]  # The rig calls these too.

mail = Mail(app)


class Line(BaseModel):
    product: str
    quantity: int


class WithModels(Tiny):
    lines: list[Line]


class WithDicts(Tiny):
    lines: list[dict]


def with_lines(numbers, kind, count):
    job, line = (WithModels, Line) if kind == "pydantic" else (WithDicts, dict)
    lines = [line(product="Tea", quantity=quantity) for quantity in range(count)]
    queue.dispatch_many(job(number, lines) for number in numbers)


def message(number):
    return Message(f"Order {number}", ["ann@example.com"], "Thank you.", sender="shop@example.com")


def send_mails(numbers):
    for number in numbers:
        mail.send(message(number))


def queue_mails(numbers):
    queue.dispatch_many(SendMail(message(number)) for number in numbers)


def save_schedules(numbers):
    """None of them has a slot within a day."""
    month = (time.gmtime().tm_mon + 5) % 12 + 1
    for number in numbers:
        queue.save_schedule(f"report:{number}", Tiny(number), cron=f"0 9 1 {month} *")
        if number % 1000 == 0:
            db.session.commit()
    db.session.commit()
