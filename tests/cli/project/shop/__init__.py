"""A small app. Each test that needs real processes gets a copy of it, to edit and to release."""

from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_queueing import Queueing

db = SQLAlchemy()
queue = Queueing(db=db)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    db.init_app(app)
    queue.init_app(app)
    if app.config.get("CREATE_ALL"):
        with app.app_context():
            db.create_all()
    return app
