"""The durable steps of an order's AwaitPayment job, in words."""

from datetime import UTC, datetime
from typing import NamedTuple

from flask_queueing import JobInfo, StepInfo
from flask_queueing.errors import StoreUnavailable

from ..extensions import queue
from ..formatting import day
from ..models import Order

# These are the tone and the title for each state that a step can be in.
WORDS = {
    ("payment", "waiting"): ("busy", "Waiting for the payment"),
    ("payment", "finished"): ("good", "Paid in time"),
    ("payment", "timed out"): ("bad", "Not paid in time"),
    ("remind", "finished"): ("plain", "Reminder queued"),
    ("late payment", "waiting"): ("busy", "Still waiting"),
    ("late payment", "finished"): ("good", "Paid late"),
    ("thank", "finished"): ("good", "Thanks queued"),
}


class Line(NamedTuple):
    tone: str
    title: str
    detail: str = ""
    at: datetime | None = None
    can_skip: bool = False


def payment_job(order: Order) -> JobInfo | None:
    return queue.find(order.payment_job_id) if order.payment_job_id else None


def payment_lines(order: Order) -> list[Line]:
    try:
        job = payment_job(order)
        lines = [_describe(step, order) for step in job.steps] if job else []
    except StoreUnavailable:
        return [Line("bad", "The queue cannot be reached", "The steps will show when it is back.")]
    if job is None:
        return [Line("plain", "The queue has no AwaitPayment job for this order")]
    if job.state in ("failed", "cancelled"):
        return [*lines, Line("bad", f"AwaitPayment: {job.state}", job.error or "")]
    return lines or [Line("plain", f"AwaitPayment is {job.state}")]


def _describe(step: StepInfo, order: Order) -> Line:
    tone, title = WORDS.get((step.name, step.state), ("plain", step.state.capitalize()))
    paid_at = order.paid_at and order.paid_at.replace(tzinfo=UTC)
    if step.name == "remind" and paid_at and step.at and paid_at < step.at:
        title = "No reminder: it had just been paid"
    detail = f'step.{step.kind}("{step.name}")'
    if step.state != "waiting":
        return Line(tone, title, detail, step.at)
    until = f" until {day(step.until)}" if step.until else ""
    return Line(tone, title, f"{detail}{until}. It holds no worker.", step.at, bool(step.until))
