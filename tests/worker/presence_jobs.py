"""Jobs that hold SQLite's lock, or that use all that a job can ask of the database."""

import time

import sqlalchemy as sa

from flask_queueing import Job
from flask_queueing.middleware import WithoutOverlapping

from .app import create_app as create_plain_app
from .jobs import Held, Quick
from .parts import Row, db, lab_file


def create_app():
    """The lab's app, with these jobs too."""
    return create_plain_app()


class Locking(Held):
    def work(self):
        self.write("flushed")
        self.progress(1, 4)
        self.note("locked")
        self.hold()


class Hog(Quick):
    """Each holds the lock for a while, and they follow each other until the test ends that."""

    queue = "hogs"

    def work(self):
        if not lab_file("enough").exists():
            self.write("flushed")
            time.sleep(1)


class Thorough(Job):
    row: Row

    def middleware(self):
        return [WithoutOverlapping(self.row.id)]

    def handle(self):
        Quick().dispatch()  # This one is sent at once,
        self.row.text = "done"
        Quick().dispatch()  # and this one with the commit.


class Reading(Held):
    """It dispatches while its transaction is open, and has nothing to commit."""

    def work(self):
        self.note("keepalive", seconds=db.session.scalar(sa.text("SHOW tcp_keepalives_idle")))
        self.note("dispatched", id=Quick().dispatch().id)
        self.hold()
