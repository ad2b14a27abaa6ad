"""Jobs that reach their timeout, each in its own way."""

import asyncio
import socket
import subprocess
import time
from contextlib import suppress

import sqlalchemy as sa

from flask_queueing import step
from flask_queueing.middleware import WithoutOverlapping

from .jobs import Quick
from .parts import Row, db

SLOW_QUERIES = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT SLEEP(600)",
}


class Overdue(Quick):
    way: str

    tries = 1
    timeout = 0.5

    def work(self):
        try:
            while True:
                with suppress(Exception):
                    return getattr(self, self.way)()
        finally:
            time.sleep(0.1)  # A second interruption would land here.
            self.note("finally")

    def sleep(self):
        time.sleep(600)

    def compute(self):
        while True:
            sum(range(1000))

    def read(self):
        near, far = socket.socketpair()
        with near, far:
            near.recv(1)

    def query(self):
        self.write("flushed")
        db.session.execute(sa.text(SLOW_QUERIES[db.engine.name.replace("mariadb", "mysql")]))
        self.sleep()  # MySQL's SLEEP returns when it is killed.

    def swallow(self):
        self.write("flushed")
        with suppress(BaseException):
            self.sleep()
        with suppress(BaseException):
            db.session.commit()
        db.session.rollback()
        with suppress(BaseException), db.engine.begin() as connection:
            connection.execute(sa.insert(Row).values(text=f"{self.job_id} on a connection"))
        with suppress(BaseException):
            step.run("late", lambda: None)
        self.write("left for the final commit")

    def leave_a_program(self):
        self.note("spawned", program=subprocess.Popen(["sleep", "300"]).pid)
        self.sleep()


class Locked(Overdue):
    def middleware(self):
        return [WithoutOverlapping()]


class Endless(Overdue):
    timeout = 600


class Awaiting(Quick):
    blocks: bool = False

    tries = 1
    timeout = 0.5

    async def handle(self):
        self.note("start")
        try:
            await self.wait()
        finally:
            await asyncio.sleep(0.1)
            self.note("finally")

    async def wait(self):
        if self.blocks:
            time.sleep(600)
        await asyncio.sleep(600)


class HungCall(Quick):
    """Its first attempt hangs with a write, and tries to commit that if the test lets it go."""

    writes: bool = True

    tries = 2
    backoff = 0
    timeout = 0.5

    def work(self):
        if self.attempt == 1:
            if self.writes:
                self.write("early")
            self.hold()
            self.write("late")
            db.session.commit()


class SlowCommit(Quick):
    """Its timeout comes in the middle of a step's commit."""

    tries = 2
    backoff = 0
    timeout = 0.5

    def work(self):
        ran = []
        step.run("write", lambda: ran.append(self.write_slowly()))
        if ran:
            time.sleep(600)

    def write_slowly(self):
        self.write("once")
        sa.event.listen(db.session(), "after_commit", self.linger, once=True)

    def linger(self, session):
        time.sleep(1)
        self.note("lingered")
