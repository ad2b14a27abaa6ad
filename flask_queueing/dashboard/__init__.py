"""The dashboard: a blueprint of server-rendered pages over the admin API."""

from collections.abc import Callable
from contextlib import suppress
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
    "/batches/<batch_id>": pages.batch,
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

    def route(rule: str, view: View, *methods: str) -> None:
        def serve(**_: Any) -> ResponseReturnValue:
            visit = Visit(current_runtime(), connection)
            try:
                return view(visit)
            except QueueError as error:
                status = 503 if isinstance(error, StoreUnavailable) else 500
                return visit.problem("This page cannot be shown", str(error)), status

        blueprint.add_url_rule(rule, view.__name__, serve, methods=methods)

    for rule, view in _PAGES.items():
        route(rule, view, "GET")
    route("/actions/<action>", posts.act, "GET", "POST")
    with suppress(ImportError):
        from flask_wtf.csrf import CSRFError

        # Flask-WTF checks its own token before any view of ours runs.
        blueprint.register_error_handler(
            CSRFError, lambda error: posts.refuse_form(Visit(current_runtime(), connection))
        )
    return blueprint
