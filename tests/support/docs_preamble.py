"""What a Python sample in the docs may take for granted. It runs anew for each page."""

# ruff: noqa: F401
from datetime import UTC, datetime, timedelta

from flask import Flask, current_app, g, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import (
    Batch,
    Chain,
    Event,
    Job,
    Listener,
    PruneFailed,
    QueuedListener,
    Queueing,
    job,
    once,
    signals,
    step,
)

app = Flask(__name__)
app.config.update(SQLALCHEMY_DATABASE_URI="sqlite:///shop.sqlite", SECRET_KEY="docs", TESTING=True)
db = SQLAlchemy(app)
queue = Queueing(app, db)


class Order(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(default="ann@example.com")
    total: Mapped[int] = mapped_column(default=20)
    points: Mapped[int] = mapped_column(default=0)
    invoice_sent_at: Mapped[datetime | None]
    needs_review: Mapped[bool] = mapped_column(default=False)


class InvoicePdf:
    def render(self, order):
        return b"%PDF"


class SendInvoice(Job):
    order: Order

    queue = "emails"

    def handle(self):
        self.order.invoice_sent_at = datetime.now(UTC)


class GenerateMonthlyReport(Job):
    def handle(self): ...


class OrderPlaced(Event):
    order: Order


def send_mail(*args, **kwargs): ...


def charge_card(*args, **kwargs): ...


with app.app_context():
    db.create_all()
    db.session.add(order := Order())
    db.session.commit()
    db.session.refresh(order)
