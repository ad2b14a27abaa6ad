"""The app that the demo gives to `flask queue`."""

from flask import Flask

from flask_queueing import signals

from . import crash, lifeline
from .app import create_shop


def create_app() -> Flask:
    app = create_shop()
    crash.obey_the_panel(app)
    signals.worker_started.connect(lifeline.end_with_the_demo, app)
    return app
