"""The demo's web server: the shop with the panel, the inbox and accounting."""

import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask

from ..extensions import db
from . import accounting, inbox, panel
from .app import create_shop
from .mail_server import MailServer


class Web:
    """Runs the same shop twice. The copy on the `sync` connection works inside the request."""

    def __init__(self, mail_server: MailServer) -> None:
        connection = os.environ.get("QUEUE_CONNECTION", "").strip() or "database"
        self.controls = panel.Controls(mail_server, connection)
        self.queued = self._extend(create_shop())
        self.inline = self._extend(create_shop(QUEUE_CONNECTION="sync"))
        with self.queued.app_context():
            db.create_all()

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        ordering = (environ["REQUEST_METHOD"], environ["PATH_INFO"]) == ("POST", "/")
        app = self.inline if ordering and self.controls.place == "request" else self.queued
        return app(environ, respond)

    def _extend(self, app: Flask) -> Flask:
        app.extensions["demo"] = self.controls
        app.register_blueprint(panel.blueprint, url_prefix="/demo")
        app.register_blueprint(inbox.blueprint, url_prefix="/inbox")
        app.register_blueprint(accounting.blueprint, url_prefix="/demo/accounting")
        return app
