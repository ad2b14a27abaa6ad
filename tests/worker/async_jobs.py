"""Jobs for a worker with `--tasks`."""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa
from flask import g

from flask_queueing import Event, Job, QueuedListener, job, step
from flask_queueing.middleware import RateLimited, WithoutOverlapping

from .jobs import Quick, spin_in_c
from .parts import Row, db, lab_file, note

arrivals = Counter()


async def meet(name, size):
    """Return once so many jobs of this process are waiting here."""
    arrivals[name] += 1
    while arrivals[name] < size:
        await asyncio.sleep(0.2)


async def wait_at_gate(name):
    while not lab_file(name).exists():
        await asyncio.sleep(0.05)


class Task(Quick):
    """Like `Quick`, with an async `work`."""

    tries = 1

    async def handle(self):
        self.note("start")
        await self.work()
        self.note("end")

    async def work(self):
        await asyncio.sleep(0)


class Held(Task):
    gate: str = ""

    async def work(self):
        try:
            self.progress(1, 2, self.job_id)
            await wait_at_gate(self.gate or self.job_id)
        finally:
            self.note("finally")


class Brief(Held):
    """Its timeout, and its own deadline, are shorter than another job's hold on the loop."""

    timeout = 2

    async def work(self):
        async with asyncio.timeout(2):
            await super().work()


class Together(Job):
    """All of them are in flight at once, each after a query."""

    row: Row
    size: int

    tries = 1

    async def handle(self):
        g.job_id, session = self.job_id, db.session()
        db.session.expire(self.row)
        text = self.row.text
        db.session.add(Row(text=f"met {self.job_id}"))
        await meet(text, self.size)
        assert (g.job_id, db.session()) == (self.job_id, session)


class Locking(Job):
    """Holds a row's lock across an `await`, and queries and dispatches from several tasks."""

    row: Row

    tries = 1

    def middleware(self):
        return [WithoutOverlapping(self.job_id)]

    async def handle(self):
        Task().dispatch()
        await asyncio.gather(self.append(), self.count(), self.count())

    async def append(self):
        db.session.execute(sa.update(Row).filter_by(id=self.row.id).values(text=Row.text + "+"))
        await asyncio.sleep(0.07)

    async def count(self):
        db.session.scalar(sa.select(sa.func.count(Row.id)))
        await asyncio.sleep(0.01)


class Careful(Task):
    """Does things across an `await` that depend on its transaction."""

    async def work(self):
        rows = db.session.scalars(sa.select(Row))
        await asyncio.sleep(0)
        first = rows.all()[0]
        first.text, before = "changed", first.text
        await asyncio.sleep(0)
        db.session.rollback()
        assert first.text == before
        connection = db.session.connection()
        await asyncio.sleep(0)
        connection.execute(sa.select(1))


class Blocking(Task):
    in_c: bool = False

    timeout = 2.5

    async def work(self):
        lab_file("blocked").touch()
        if self.in_c:
            spin_in_c()
        time.sleep(600)


class Stubborn(Task):
    timeout = 0.2

    async def work(self):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(600)


class Breaking(Task):
    async def work(self):
        raise LookupError("nowhere")

    async def failed(self, error):
        await asyncio.sleep(0)
        super().failed(error)


class Stepping(Task):
    timeout = 1

    async def work(self):
        for number in range(4):
            await step.run(f"step {number}", lambda number=number: self.slowly_write(number))
        step.sleep("pause", 0.01)

    async def slowly_write(self, text):
        await asyncio.sleep(0.35)
        self.write(text)


class Bystander(Job):
    tries = 1

    async def handle(self):
        await asyncio.sleep(0.5 if lab_file("crashed").exists() else 600)


class Crashing(Task):
    async def work(self):
        lab_file("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


@job
async def shout(text: str):
    await asyncio.sleep(0)
    note(text, "end")


class Rang(Event):
    text: str


class Answer(QueuedListener):
    async def handle(self, event: Rang):
        await asyncio.sleep(0)
        note(event.text, "end")


class UntilStopped(Quick):
    def work(self):
        self.note("asked", stopping=self.stopping)
        while not self.stopping:
            time.sleep(0.02)


class AwaitingStop(Task):
    async def work(self):
        self.note("asked", stopping=self.stopping)
        while not self.stopping:
            await asyncio.sleep(0.02)


class LockingByReading(Job):
    """Holds a row's lock across an `await`, though its text shows only a plain SELECT."""

    row: Row

    tries = 1

    def middleware(self):
        return [RateLimited("reading", "1000/minute"), WithoutOverlapping(slots=100)]

    async def handle(self):
        if db.engine.name == "postgresql":
            db.session.execute(sa.select(sa.func.touch_row(self.row.id)))
        else:
            db.session.connection(execution_options={"isolation_level": "SERIALIZABLE"})
            db.session.execute(sa.select(Row.text).filter_by(id=self.row.id))
        await asyncio.sleep(0.2)


class Renaming(Job):
    row: Row

    tries = 1

    async def handle(self):
        await asyncio.sleep(0.1)
        self.row.text = "renamed"


class Querying(Task):
    """Reaches its timeout inside a query, which runs on a thread if another job holds locks."""

    locks: bool

    timeout = 0.5

    async def work(self):
        sleep = sa.func.pg_sleep if db.engine.name == "postgresql" else sa.func.sleep
        self.write("lost")
        query = sa.select(sleep(600))
        try:
            db.session.execute(query.with_for_update() if self.locks else query)
        finally:
            self.note("finally")


class Writing(Held):
    async def work(self):
        self.write("kept")
        await super().work()
