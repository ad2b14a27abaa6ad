"""An app whose worker never imports `flask_queueing.mail`, and that sets Flask-Mail up last."""

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_queueing import Queueing


def create_app(**settings):
    app = Flask(__name__)
    app.config.from_prefixed_env("APP")
    app.config.update(settings, QUEUE_DISCOVER=())
    Queueing(app, SQLAlchemy(app))

    from flask_mail import Mail

    Mail(app)
    return app
