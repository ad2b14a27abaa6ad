"""The app under `benchmarks.chaos`, with its dispatcher: `flask order LIFE SEED TOTAL`.

Each job has a number, and a row in `orders` from the same transaction. So that table says which
jobs were committed, whatever became of the process that dispatched them.
"""

import os
import random
import sys
import time
from array import array
from contextlib import suppress
from itertools import count
from pathlib import Path

import click
import sqlalchemy as sa
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy

from flask_queueing import Batch, Chain, Event, Job, Queueing, once, signals, step
from flask_queueing.errors import StoreUnavailable
from flask_queueing.middleware import WithoutOverlapping

READY = "The worker is ready."
CALM = "calm"  # This file appears beside the runs after the last fault.
CUT_OFF = "cut-off"  # The jobs of a worker wait while the file cut-off-<its pid> exists.
_NUMBERS_PER_LIFE = 10**7  # No dispatcher reuses a number that a killed one left uncommitted.
_BACKLOG = 0.03  # Dispatchers stay only this share of the total ahead of the workers.

db = SQLAlchemy()
queue = Queueing(db=db)
orders = db.Table("orders", sa.Column("number", sa.BigInteger), sa.Column("charged", sa.Boolean))
charges = db.Table("charges", sa.Column("number", sa.BigInteger))  # no key to hide a repeat
accounts = db.Table(
    "accounts",
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("points", sa.Integer, default=0),
)
tallies = db.Table(
    "tallies",
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("step", sa.String(20), primary_key=True),
    sa.Column("writes", sa.Integer, default=0),
)
runs = None  # a file of the numbers that have run, outside every transaction


class Plain(Job):
    number: int

    tries = 100
    backoff = 0.2
    timeout = 20
    tallied = ()  # the writes of its steps, each of which must happen once

    def handle(self):
        os.write(runs, array("q", [self.number]))


class Charge(Plain):
    def handle(self):
        super().handle()
        if once(f"charge {self.number}"):
            db.session.execute(charges.insert(), {"number": self.number})


class Increment(Plain):
    """It takes no care at all, and must still add exactly one point."""

    def handle(self):
        super().handle()
        wait_while_cut_off()
        mine = accounts.update().where(accounts.c.number == self.number)
        db.session.execute(mine.values(points=accounts.c.points + 1))


class IncrementInBulk(Increment):
    bulk = 20


class Unique(Plain):
    unique = True


class Delayed(Plain):
    delay = 1


class Exclusive(Plain):
    def middleware(self):
        return [WithoutOverlapping(self.number % 4)]


class Flaky(Plain):
    def handle(self):
        if self.attempt == 1:
            raise RuntimeError("The first attempt always fails.")
        super().handle()


class Paid(Event):
    number: int

    def wait_key(self):
        return self.number


class Pay(Plain):
    def handle(self):
        Paid(self.number).dispatch()


class Pack(Plain):
    def handle(self):
        tally(self.number, "packed")


class Saga(Plain):
    """An even one is paid with its dispatch. For an odd one, the payment races with the wait."""

    tallied = ("reserved", "paid", "packed", "shipped")

    def handle(self):
        step.run("reserve", self.reserve)
        step.wait_for("payment", Paid, key=self.number)
        step.run("book", lambda: tally(self.number, "paid"))
        step.sleep("cool off", 0.1)
        step.gather("pack", [Pack(self.number)])
        step.run("ship", lambda: tally(self.number, "shipped"))

    def reserve(self):
        super().handle()
        tally(self.number, "reserved")
        if self.number % 2:
            Pay(self.number).dispatch()


class Loop(Plain):
    tallied = tuple(f"row {position}" for position in range(60))

    def handle(self):
        super().handle()
        for row in step.each("rows", self.tallied, size=7):
            tally(self.number, row)


# Each kind of job, with its share in a thousand.
MIX = {
    Plain: 605,
    Increment: 160,
    IncrementInBulk: 80,
    Charge: 60,
    Unique: 40,
    Delayed: 20,
    Exclusive: 10,
    Flaky: 10,
    Saga: 10,
    Loop: 5,
}


def tally(number, name):
    mine = tallies.update().where(tallies.c.number == number, tallies.c.step == name)
    db.session.execute(mine.values(writes=tallies.c.writes + 1))


def cut_off_file(runs_file, supervisor_pid):
    return Path(runs_file).with_name(f"{CUT_OFF}-{supervisor_pid}")


def wait_while_cut_off():
    """Run on for as long as the worker is cut off, and tell the chaos run that a job does."""
    sign = cut_off_file(current_app.config["RUNS"], os.getppid())
    with suppress(FileNotFoundError), sign.open("r+") as file:
        file.write("A job is waiting.")
    while sign.exists():
        time.sleep(0.05)


def create_app(**settings):
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(settings)
    db.init_app(app)
    queue.init_app(app)
    app.cli.command()(order)
    signals.worker_started.connect(say_ready, app)
    if path := app.config.get("RUNS"):
        global runs
        runs = os.open(path, os.O_WRONLY | os.O_APPEND)
    return app


def say_ready(app, worker):
    print(READY, flush=True)


def committed():
    return db.session.scalar(sa.select(sa.func.count()).select_from(orders))


@click.argument("life", type=int)
@click.argument("seed", type=int)
@click.argument("total", type=int)
def order(life, seed, total):
    """Commit and roll back jobs until TOTAL are committed and the faults are over."""
    dice, numbers = random.Random(f"{seed} {life}"), count(life * _NUMBERS_PER_LIFE)
    calm = Path(current_app.config["RUNS"]).with_name(CALM)
    while True:
        try:
            if (so_far := committed()) >= total and calm.exists():
                return
            db.session.rollback()
            if so_far - os.fstat(runs).st_size // 8 > _BACKLOG * total:
                time.sleep(0.1)
            else:
                transact(dice, numbers)
        except (sa.exc.DBAPIError, StoreUnavailable) as error:
            print(type(error).__name__, file=sys.stderr)
            db.session.remove()
            time.sleep(0.2)


def transact(dice, numbers):
    place(dice, numbers)
    if dice.random() < 0.1:
        with db.session.begin_nested() as savepoint:
            place(dice, numbers)
            savepoint.rollback()
    if dice.random() < 0.1:
        db.session.rollback()
    else:
        db.session.commit()


def place(dice, numbers):
    kinds = dice.choices([*MIX], [*MIX.values()], k=dice.randint(2, 40))
    jobs = [kind(next(numbers)) for kind in kinds]
    rows = [{"number": job.number, "charged": isinstance(job, Charge)} for job in jobs]
    db.session.execute(orders.insert(), rows)
    if opened := [{"number": job.number} for job in jobs if isinstance(job, Increment)]:
        db.session.execute(accounts.insert(), opened)
    if due := [{"number": job.number, "step": name} for job in jobs for name in job.tallied]:
        db.session.execute(tallies.insert(), due)
    if (roll := dice.random()) < 0.03:
        Chain(*jobs).dispatch()
    elif roll < 0.08:
        Batch(jobs[1:], then=jobs[0]).dispatch()
    else:
        queue.dispatch_many(jobs)
    for job in jobs:
        if isinstance(job, Saga) and job.number % 2 == 0:
            Paid(job.number).dispatch()
