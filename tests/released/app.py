"""The app around `jobs.py`. Today's code and released code both run it."""

from flask import Flask

from flask_queueing import Queueing, signals

from .diary import note
from .jobs import Note, db

STARTED, ON_THE_HOUR = "a worker started", "on the hour"

queue = Queueing(db=db)
queue.carry("locale")
queue.schedule(Note(ON_THE_HOUR), cron="@hourly")


def create_app(**settings):
    """A test passes `settings`. A process that it starts reads them from its environment."""
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(settings, SECRET_KEY="for tests only", QUEUE_DISCOVER=())
    db.init_app(app)
    queue.init_app(app)
    signals.worker_started.connect(note_the_start, app)
    return app


def note_the_start(app, worker):
    with app.app_context():
        note(STARTED)
