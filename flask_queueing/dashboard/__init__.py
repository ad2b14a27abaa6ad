"""The dashboard: a blueprint of server-rendered pages over the admin API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Blueprint
from flask.typing import ResponseReturnValue

from ..app.runtime import current_runtime
from ..errors import ConfigurationError, QueueError, StoreUnavailable
from . import guard, pages, posts
from .visit import Visit

View = Callable[[Visit], ResponseReturnValue]

_PAGES: dict[str, View] = {
    "/": pages.overview,
    "/queues": pages.queues,
    "/workers": pages.workers,
    "/jobs": pages.jobs,
    "/jobs/<path:job_id>": pages.job,
    "/search": pages.search,
    "/failures": pages.failures,
    "/batches": pages.batches,
    "/schedules": pages.schedules,
    "/events": pages.events,
    "/metrics": pages.metrics,
    "/static/<filename>": pages.asset,
}


def create_blueprint(authorize: Callable[[], object], connection: str | None) -> Blueprint:
    if not callable(authorize):
        raise ConfigurationError("authorize must be a function that returns True or False.")
    blueprint = Blueprint("queue_dashboard", __name__)
    blueprint.before_request(partial(guard.admit, authorize))
    blueprint.after_request(guard.seal)

    def route(rule: str, view: View, method: str) -> None:
        def serve(**_: Any) -> ResponseReturnValue:
            visit = Visit(current_runtime(), connection)
            if guard.is_forged():
                message = "The form was out of date, or came from another site. Nothing changed."
                return visit.problem("Reload the page and try again", message), 400
            try:
                return view(visit)
            except QueueError as error:
                status = 503 if isinstance(error, StoreUnavailable) else 500
                return visit.problem("This page cannot be shown", str(error)), status

        blueprint.add_url_rule(rule, view.__name__, serve, methods=[method])

    for rule, view in _PAGES.items():
        route(rule, view, "GET")
    route("/actions/<action>", posts.act, "POST")
    return blueprint
