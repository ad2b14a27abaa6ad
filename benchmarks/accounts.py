"""The real work that every queue is timed on. Run as a program, it is the loop with no queue."""

import asyncio
import os
import time

from sqlalchemy.orm import Mapped, mapped_column

from .app import app, board, db

ACCOUNTS = 200
WRITES_IN_A_ROW = 5
CALL_SECONDS = 0.1
IN_FLIGHT = 2000


class Account(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    points: Mapped[int] = mapped_column(default=0)


def open_accounts():
    with app.app_context():
        if db.engine.name == "sqlite":  # Our queue and Huey would switch it anyway.
            db.session.execute(db.text("PRAGMA journal_mode = WAL"))
        Account.__table__.create(db.engine, checkfirst=True)
        db.session.add_all(Account(id=key) for key in range(ACCOUNTS))
        db.session.commit()


def total_points():
    with app.app_context():
        return db.session.scalar(db.select(db.func.sum(Account.points)))


def add_point(session, number):
    session.get(Account, number % ACCOUNTS).points += 1


def write(number):
    """The whole job, for a queue that has no app context and no commit of its own."""
    with app.app_context():
        board.stamp(number)
        add_point(db.session, number)
        db.session.commit()


async def call(number):
    """Stands for a request to another service."""
    await asyncio.sleep(CALL_SECONDS)
    board.stamp(number)


def run_here(job):
    """Call `job` for as many numbers as the benchmark asks for, and then wait to be stopped."""
    for number in range(int(os.environ["BENCHMARK_JOBS"])):
        job(number)
    time.sleep(3600)


if __name__ == "__main__":
    run_here(write)
