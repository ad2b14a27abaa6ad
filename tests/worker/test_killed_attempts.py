"""What real kills leave behind: no write twice, and a circuit that has heard of them."""

import signal

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_queueing import Job, Queueing
from flask_queueing.app.runtime import current_runtime
from flask_queueing.middleware import ThrottlesExceptions
from tests.support import wait_for

db = SQLAlchemy()


class Account(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    points = db.Column(db.Integer, default=0)


class Award(Job):
    account: Account

    tries = 100

    def handle(self):
        self.account.points = Account.points + 1


class CallService(Job):
    tries = 1
    timeout = 0.2

    def middleware(self):
        return [ThrottlesExceptions(limit=1, cooldown=3600)]

    def handle(self):
        signal.pause()


def create_app(**settings):
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(settings, QUEUE_DISCOVER=(), QUEUE_RETRY_AFTER=1)
    db.init_app(app)
    app.queue = Queueing(app, db)
    return app


@pytest.fixture
def queue(store):
    app = create_app(**store.settings)
    with app.app_context():
        db.create_all()
        yield app.queue
        db.session.remove()
        db.engine.dispose()
        current_runtime().connections.close()


@pytest.fixture
def cli(store, queue_cli):
    return queue_cli("tests.worker.test_killed_attempts", store.env)


def points():
    db.session.rollback()
    return db.session.scalar(db.select(Account.points))


def test_plain_increments_add_up_though_the_whole_worker_is_killed_again_and_again(queue, cli):
    db.session.add(account := Account())
    queue.dispatch_many(Award(account) for _ in range(600))
    db.session.commit()
    for mark in (100, 300):
        worker = cli.work("--quiet")
        wait_for(lambda mark=mark: points() >= mark)
        worker.kill()
    cli.run("work", "--quiet", "--stop-when-empty")
    assert (points(), current_runtime().driver().counts()) == (600, {})


@pytest.mark.stores("sqlite")
def test_a_timeout_counts_as_a_failure_of_the_service(queue, cli):
    first, second = CallService().dispatch(), CallService().dispatch()
    cli.run("work", "--stop-when-empty")
    assert queue.find(first.id).error.startswith("JobTimedOut")
    assert queue.find(second.id).held
