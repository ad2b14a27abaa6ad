"""The switches above every page, and the buttons under an order's timeline."""

from dataclasses import dataclass
from typing import Any

from flask import Blueprint, Response, abort, current_app, flash, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from flask_queueing.errors import StoreUnavailable

from ..extensions import db, queue, queue_is_reachable
from ..jobs import SendInvoice
from ..models import Order, utcnow
from ..payments import AwaitPayment
from ..views import find_order
from . import crash, payment, timeline
from .mail_server import MODES, MailServer

blueprint = Blueprint("demo", __name__, template_folder="templates", static_folder="static")

PLACES = {"queue": "On the queue", "request": "In the request"}
OUTAGE = "The queue cannot be reached. Start it, and press the button again."


@dataclass
class Controls:
    """What the two copies of the shop in the demo's web server have in common."""

    mail_server: MailServer
    connection: str  # the one that the worker serves
    place: str = "queue"


def controls() -> Controls:
    found: Controls = current_app.extensions["demo"]
    return found


@blueprint.app_context_processor
def panel_state() -> dict[str, Any]:
    return {
        "controls": controls(),
        "switches": switches,
        "entries_of": timeline.entries_of,
        "payment_lines": payment.payment_lines,
    }


def switches() -> list[tuple[str, str, dict[str, str], str]]:
    """Each one's name, label, choices and current choice."""
    return [
        ("mail", "Mail server", MODES, controls().mail_server.mode),
        ("place", "Send the mail", PLACES, controls().place),
        ("crash", "Crash the worker", crash.MOMENTS, crash.planned()),
    ]


@blueprint.post("/switch/<name>/<choice>")
def flip(name: str, choice: str) -> ResponseReturnValue:
    if name == "mail" and choice in MODES:
        controls().mail_server.switch(choice)
    elif name == "place" and choice in PLACES:
        controls().place = choice
    elif name == "crash" and choice in crash.MOMENTS:
        crash.plan(choice)
    else:
        abort(404)
    return go_back()


@blueprint.post("/orders/<token>/dispatch")
def dispatch_again(token: str) -> ResponseReturnValue:
    order, now = find_order(token), utcnow()
    if not queue_is_reachable():  # The outbox would take it, but cannot tell if it is a duplicate.
        return go_back(OUTAGE, "bad")
    if SendInvoice(order).dispatch().state == "duplicate":
        detail = "Skipped as a duplicate: this invoice already has a job."
    else:
        detail = "Queued: this invoice had no other job."
    timeline.record(order_id=order.id, at=now, title="Dispatched again", detail=detail)
    return go_back()


@blueprint.post("/jobs/<job_id>/skip-wait")
def skip_wait(job_id: str) -> ResponseReturnValue:
    job = queue.find(job_id)
    return go_back() if job and job.run_now() else go_back("That wait was already over.", "busy")


@blueprint.post("/orders/<token>/skip-days")
def end_payment_wait(token: str) -> ResponseReturnValue:
    job = payment.payment_job(find_order(token))
    return go_back() if job and job.end_wait() else go_back("That wait was already over.", "busy")


@blueprint.errorhandler(StoreUnavailable)
def explain_the_outage(error: StoreUnavailable) -> ResponseReturnValue:
    return go_back(OUTAGE, "bad")


def go_back(notice: str = "", tone: str = "") -> ResponseReturnValue:
    """An action that has worked needs no notice, because its switch or its timeline shows it."""
    if notice:
        flash(notice, tone)
    return redirect(request.referrer or url_for("shop.catalogue"), 303)


@blueprint.before_app_request
def start_the_clock() -> None:
    g.started_at = utcnow()


@blueprint.after_app_request
def time_the_order(response: Response) -> Response:
    if request.endpoint == "shop.place_order" and response.status_code == 303:
        now = utcnow()
        answered = f"Answered in {(now - g.started_at).total_seconds() * 1000:,.0f} ms"
        order = find_order(response.location.rpartition("/")[2])
        if order.placed_at >= g.started_at:  # Otherwise the form was sent a second time.
            record_answer(order, answered)
    return response


def record_answer(order: Order, answered: str) -> None:
    if current_app.config.get("QUEUE_CONNECTION") == "sync":
        hand_payment_to_the_worker(order)
        timeline.record(
            order_id=order.id, tone="bad", title=answered, detail="The customer waited."
        )
        return
    first = {"order_id": order.id, "at": g.started_at}
    timeline.record(**first, tone="good", title=answered, detail="One commit: order and jobs.")
    if queue_is_reachable():
        timeline.record(**first, title="Queued", detail=f"SendInvoice, on “{SendInvoice.queue}”.")
    else:
        detail = "The queue cannot be reached. SendInvoice will be queued when it is back."
        timeline.record(**first, tone="busy", title="In the outbox", detail=detail)


def hand_payment_to_the_worker(order: Order) -> None:
    """On `sync`, the job would wait in this process, where no payment from the office arrives."""
    if job := payment.payment_job(order):
        job.cancel()
    order.payment_job_id = AwaitPayment(order).dispatch(connection=controls().connection).id
    db.session.commit()
