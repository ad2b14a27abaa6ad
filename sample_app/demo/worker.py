"""The app that the demo gives to `flask queue`."""

from flask import Flask

from . import crash
from .app import create_shop


def create_app() -> Flask:
    app = create_shop()
    crash.obey_the_panel(app)
    return app
