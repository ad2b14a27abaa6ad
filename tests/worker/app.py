"""The app that these tests' workers run."""

import logging
import os
import signal
import time

import sqlalchemy as sa
from flask import Flask

from flask_queueing import Job, Queueing, signals
from flask_queueing.worker import protocol

from . import async_jobs, bulk_jobs, jobs, overdue, step_jobs, untidy  # noqa: F401  (importing step_jobs defines its jobs)
from .parts import Row, db, lab_file, note


class Sentry(logging.Handler):
    """Notes the exceptions that an error tracker would be sent."""

    def emit(self, record):
        if record.exc_info:
            error = type(record.exc_info[1]).__name__
            note(error, "log", level=record.levelname, text=record.getMessage(), all=vars(record))


def create_app(**settings):
    """A test passes `settings`. A process that it starts reads them from its environment."""
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(settings, SERVER_NAME="shop.example", QUEUE_DISCOVER=())
    db.init_app(app)
    queue = Queueing(app, db)
    queue.provide(untidy.Client, untidy.Client.connect)
    app.post("/orders/<text>")(place_order)
    if settings:
        app.register_blueprint(queue.dashboard(authorize=lambda: True), url_prefix="/queue")
    else:
        prepare_process(app)
    app.cli.command()(order_and_die)
    if every := app.config.get("TICK_EVERY"):
        queue.schedule(jobs.Tick(), every=every)
    return app


def prepare_process(app):
    logging.getLogger("flask_queueing.jobs").addHandler(Sentry())
    signals.job_cancelled.connect(note_cancellation, app)
    with app.app_context():
        note("app", "load")
        misbehave_as_a_child()
        if app.config.get("QUERY_AT_START"):
            db.session.execute(sa.select(Row))
    if app.config.get("BARE_SYSTEM"):
        del os.fork, signal.SIGALRM, signal.alarm, signal.setitimer
    if app.config.get("NEW_RELEASE"):

        class Newcomer(Job):
            job_name = "newcomer"

            def handle(self):
                note(self.job_id, "end")


def misbehave_as_a_child():
    """A test stands in for a deploy by writing a word to the file `on-disk`."""
    if protocol.MARK not in os.environ or not lab_file("on-disk").exists():
        return
    note("app", "misbehaving")
    match lab_file("on-disk").read_text():
        case "broken":
            raise SystemExit(3)
        case "hanging":
            time.sleep(600)
        case "upgraded":
            protocol._VERSION += 1


def note_cancellation(app, job):
    with app.app_context():
        note(job.id, "cancelled")


def place_order(text):
    db.session.add(Row(text=text))
    handle = jobs.Writer().dispatch()
    db.session.commit()
    return handle.id


def order_and_die():
    db.session.add(Row(text="ordered"))
    print(jobs.Writer().dispatch().id, flush=True)
    sa.event.listen(db.session(), "after_commit", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    db.session.commit()
