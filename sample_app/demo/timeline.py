"""The life of each order's invoice, written down from the queue's signals."""

from datetime import datetime, timedelta
from typing import Any

from flask import Flask
from sqlalchemy import String, Text, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from flask_queueing import signals
from flask_queueing.signals import JobRef

from ..extensions import Model, db
from ..jobs import SendInvoice
from ..models import Order, utcnow
from ..review import invoiced_by


class Entry(Model):
    """One line of a timeline."""

    __tablename__ = "demo_steps"

    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(index=True)
    job_id: Mapped[str | None] = mapped_column(String(32), index=True)
    at: Mapped[datetime] = mapped_column(default=utcnow)
    tone: Mapped[str] = mapped_column(String(10), default="plain")
    title: Mapped[str] = mapped_column(Text)
    detail: Mapped[str] = mapped_column(Text, default="")
    waits_until: Mapped[datetime | None]


def record(**values: Any) -> None:
    # A session of its own, so that the entry outlives an attempt that rolls back.
    with Session(db.engine) as session, session.begin():
        session.add(Entry(**values))


def entries_of(order: Order) -> list[Entry]:
    entries = select(Entry).filter_by(order_id=order.id).order_by(Entry.at, Entry.id)
    return list(db.session.scalars(entries))


def record_attempts(app: Flask) -> None:
    signals.job_started.connect(_started, app)
    signals.job_succeeded.connect(_succeeded, app)
    signals.job_retrying.connect(_retrying, app)
    signals.job_failed.connect(_failed, app)
    signals.job_cancelled.connect(_cancelled, app)


def _started(app: Flask, job: JobRef, instance: object) -> None:
    if isinstance(instance, SendInvoice):
        title = f"Attempt {job.attempt} of {SendInvoice.tries}"
        record(order_id=instance.order.id, job_id=job.id, title=title)


def _succeeded(app: Flask, job: JobRef) -> None:
    with app.app_context():
        if start := _last_entry(job):
            sent_at = db.session.get_one(Order, start.order_id).invoice_sent_at
            if sent_at and sent_at > start.at:
                _follow(start, "good", "Sent", "The mail server accepted it.")
            else:
                _follow(start, "good", "Nothing to do", "The job saw that it was already sent.")


def _retrying(app: Flask, job: JobRef, error: BaseException, delay: float) -> None:
    with app.app_context():
        if start := _last_entry(job):
            _follow(start, "bad", "Failed", _describe(error))
            if app.config.get("QUEUE_CONNECTION") != "sync":  # which retries without waiting
                until = utcnow() + timedelta(seconds=delay)
                _follow(start, "busy", f"Wait {delay:g} s", waits_until=until)


def _failed(app: Flask, job: JobRef, error: BaseException) -> None:
    with app.app_context():
        if start := _last_entry(job):
            _follow(start, "bad", "Failed", _describe(error))
            _follow(start, "bad", "Needs review", "The back office can send it again.")


def _cancelled(app: Flask, job: JobRef) -> None:
    with app.app_context():
        if order_id := invoiced_by(job):  # It may have had no attempt, and so no entry.
            record(order_id=order_id, job_id=job.id, tone="bad", title="Cancelled")


def _last_entry(job: JobRef) -> Entry | None:
    return db.session.scalar(select(Entry).filter_by(job_id=job.id).order_by(Entry.id.desc()))


def _follow(entry: Entry, tone: str, title: str, detail: str = "", **more: Any) -> None:
    record(
        order_id=entry.order_id, job_id=entry.job_id, tone=tone, title=title, detail=detail, **more
    )


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
