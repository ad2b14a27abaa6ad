"""Keeping track of the invoices that have not been sent, so that none is forgotten."""

from flask import Flask
from sqlalchemy import ColumnElement, func, update

from flask_queueing import signals
from flask_queueing.signals import JobRef

from .extensions import db, queue
from .jobs import SendInvoice
from .models import SEND_WITHIN, Order, utcnow

UNSENT = Order.invoice_sent_at.is_(None)


def needing_review() -> ColumnElement[bool]:
    """The same rule as in `Order.invoice_state`, for a query."""
    is_overdue = func.coalesce(Order.resent_at, Order.placed_at) < utcnow() - SEND_WITHIN
    return UNSENT & (Order.needs_review | is_overdue)


def invoiced_by(job: JobRef) -> int | None:
    """The id of a SendInvoice's order. A signal carries no arguments, so this looks the job up."""
    found = queue.find(job.id) if job.name == SendInvoice.__name__ else None
    return int(found.models.removeprefix("Order:")) if found else None


def note_cancellation(app: Flask, job: JobRef) -> None:
    """A cancelled job has not failed, so its `failed()` is not called."""
    _note(app, job, needs_review=True, invoice_problem="Its job was cancelled.")


def note_retry(app: Flask, job: JobRef, error: BaseException | None, delay: float) -> None:
    _note(app, job, needs_review=False, invoice_problem=str(error))


def _note(app: Flask, job: JobRef, **values: object) -> None:
    # A new context has a session of its own, so this commits nothing for the signal's sender.
    with app.app_context():
        if order_id := invoiced_by(job):
            db.session.execute(update(Order).where(Order.id == order_id, UNSENT).values(values))
            db.session.commit()


def init_app(app: Flask) -> None:
    signals.job_cancelled.connect(note_cancellation, app)
    signals.job_retrying.connect(note_retry, app)
