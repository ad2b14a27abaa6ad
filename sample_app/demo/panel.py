"""The switches above every page, and the buttons under an order's timeline."""

from dataclasses import dataclass
from typing import Any

from flask import Blueprint, Response, abort, current_app, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from ..extensions import queue
from ..jobs import SendInvoice
from ..models import Order, utcnow
from ..views import find_order
from . import crash, timeline
from .mail_server import MODES, MailServer

blueprint = Blueprint("demo", __name__, template_folder="templates", static_folder="static")

PLACES = {"queue": "On the queue", "request": "In the request"}


@dataclass
class Controls:
    mail_server: MailServer
    place: str = "queue"


def controls() -> Controls:
    found: Controls = current_app.extensions["demo"]
    return found


@blueprint.app_context_processor
def panel_state() -> dict[str, Any]:
    return {"controls": controls(), "switches": switches, "steps_of": timeline.steps_of}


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
    if SendInvoice(order).dispatch().state == "duplicate":
        detail = "Skipped as a duplicate: this invoice already has a job."
    else:
        detail = "Queued: this invoice had no other job."
    timeline.record(order_id=order.id, at=now, title="Dispatched again", detail=detail)
    return go_back()


@blueprint.post("/jobs/<job_id>/skip-wait")
def skip_wait(job_id: str) -> ResponseReturnValue:
    if job := queue.find(job_id):
        job.run_now()
    return go_back()


def go_back() -> ResponseReturnValue:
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
        record_answer(order, answered)
    return response


def record_answer(order: Order, answered: str) -> None:
    if controls().place == "request":
        timeline.record(
            order_id=order.id, tone="bad", title=answered, detail="The customer waited."
        )
    elif not any(step.title == "Queued" for step in timeline.steps_of(order)):
        first = {"order_id": order.id, "at": g.started_at}
        timeline.record(**first, tone="good", title=answered, detail="One commit: order and jobs.")
        timeline.record(**first, title="Queued", detail=f"SendInvoice, on “{SendInvoice.queue}”.")
