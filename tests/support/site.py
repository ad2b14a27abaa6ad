"""An app in the test's own process, on a real store, with a worker's loop and no worker."""

import contextvars
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest import mock

import pytest
import sqlalchemy as sa
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import Job, Queueing
from flask_queueing.admin.admin import Admin
from flask_queueing.app.announcements import announce_duplicates
from flask_queueing.app.logs import log_stores
from flask_queueing.app.runtime import EXTENSION
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.attempts.losses import Loss, settle_losses
from flask_queueing.attempts.retries import WorkerWentSilent
from flask_queueing.attempts.setup import Setup
from flask_queueing.format.outcomes import RETURNED
from flask_queueing.jobs.options import Defaults
from flask_queueing.rules.settling import settle
from flask_queueing.rules.spent_logs import delete_spent_logs
from flask_queueing.support.ids import new_id

from .stores import STORES
from .styles import CLASSIC, set_up_style
from .waiting import PATIENCE, wait_for

db = SQLAlchemy()
ran = []  # What the jobs of the current test have done.


def on(*stores):
    """Run a test with `site` on each of these stores, instead of on SQLite alone."""
    return pytest.mark.parametrize("site", stores, indirect=True)


everywhere = on(*STORES)
on_each_database = on("sqlite", "postgresql", "mariadb")


class Order(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str] = mapped_column(sa.String(50), default="")


class Say(Job):
    word: object = "hello"

    def handle(self):
        ran.append(self.word)


class Solo(Say):
    unique = True


class Boom(Job):
    """Fails for good, until its word is in `ran`."""

    word: str = "boom"

    tries = 1

    def handle(self):
        if self.word not in ran:
            raise RuntimeError("It broke.")
        ran.append(f"{self.word} mended")


class Ship(Job):
    order: Order

    def handle(self):
        ran.append(self.order.id)
        self.order.note = "shipped"


def add_order(**values):
    db.session.add(order := Order(**values))
    return order


def saved_order(**values):
    order = add_order(**values)
    db.session.commit()
    return order


def notes():
    """The notes of the committed orders."""
    with db.engine.connect() as connection:
        return connection.scalars(sa.select(Order.note).order_by(Order.id)).all()


def at_once(count, work):
    """Call `work(number)` in `count` threads that start together, and return the results."""
    barrier = Barrier(count)

    def run(number):
        barrier.wait(PATIENCE)
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


class Site:
    def __init__(self, settings, db=db, *, style=CLASSIC, patch=None, **flask_options):
        """In another `style`, `patch` has `db.session` and `db.engine` lead to the app's."""
        self.app = Flask(__name__, **flask_options)
        self.app.config.update({"SECRET_KEY": "first key", "QUEUE_DISCOVER": []} | settings)
        self.db = db
        if style != CLASSIC:
            self.queue = set_up_style(style, self.app, db, patch)
        else:
            if db:
                db.init_app(self.app)
            self.queue = Queueing(self.app, db)
        self.runtime = self.app.extensions[EXTENSION]
        self.defaults = Defaults()

    @property
    def driver(self):
        return self.runtime.driver()

    @property
    def admin(self):
        return Admin(self.runtime)

    @property
    def setup(self):
        return Setup(self.runtime, self.runtime.connections.get(), self.defaults)

    @property
    def tables(self):
        return self.runtime.connections.app_tables

    def counts(self):
        """How many jobs are in each state."""
        return dict(sum(map(Counter, self.driver.counts().values()), Counter()))

    def jobs(self, state="queued"):
        return list(self.admin.each(state))

    def claim(self, limit=1):
        due = (queue for queue, wait in sorted(self.driver.poll().waits.items()) if wait <= 0)
        claims = (self.driver.claim(queue, limit, f"{new_id()}.0.0") for queue in due)
        return next(filter(None, claims), [])

    def run(self, attempt):
        """Run an attempt where it cannot see the test's app context."""
        return contextvars.Context().run(attempt.run)

    def attempt(self, job):
        """Run a claimed job, and return its ending."""
        return self.run(Attempt(self.setup, job))

    def finish(self, job):
        """Run and settle a claimed job, and then its `failed()`. Returns the kind of outcome."""
        attempt = Attempt(self.setup, job)
        return self.settle(job, self.run(attempt), attempt.error)

    def settle(self, job, ending, error=None):
        settled = settle(self.driver, [(job, ending)])
        announce_duplicates(self.app, settled.duplicates)
        for hook in settled.hooks:
            settle(self.driver, [(hook, self.run(Attempt(self.setup, hook, cause=error)))])
        return ending.kind

    def hand_back(self, job):
        """As another worker does when this job's has gone silent."""
        settle(self.driver, [(job, RETURNED)])

    def lose(self, job, cause=None):
        """As a worker does when it finds that this job's process has gone. Returns the kinds."""
        loss = Loss(job, cause or WorkerWentSilent("lost"))
        _, stored = settle_losses(self.setup, [loss], keep_hooks=False)
        return [ending.kind for _, ending in stored]

    def delete_spent_logs(self, after=86400):
        """As the workers' upkeep does, so many seconds from now. Returns what is left."""
        stores = log_stores(self.runtime, self.setup.connection)
        with mock.patch.object(self.driver, "clock", lambda: time.time() + after):
            delete_spent_logs(self.driver, stores)
        return [raw for store in stores for raw in store.scan("log:").values()]

    def step(self):
        (job,) = self.claim()
        return self.finish(job)

    def work(self):
        """Run jobs until none is due. Returns the kind of each outcome."""
        kinds = []
        while claimed := self.claim():
            kinds += map(self.finish, claimed)
            assert len(kinds) < 5000, "The jobs spin."
        return kinds

    def hurry(self):
        """Like `work`, skipping the delays."""
        kinds = self.work()
        while self.admin.run_now(self.admin.ids("delayed")):
            kinds += self.work()
            assert len(kinds) < 5000, "The jobs spin."
        return kinds

    def work_until(self, condition):
        """Like `work`, sitting through the delays."""
        kinds = []
        wait_for(lambda: kinds.extend(self.work()) or condition(), explain=lambda: kinds)
        return kinds

    def close(self):
        self.runtime.connections.close()
        with self.app.app_context():
            for engine in self.db.engines.values() if self.db else ():
                engine.dispose()
