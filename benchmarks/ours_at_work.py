"""The real work as jobs of this queue, in the app of `benchmarks.ours`."""

from flask_queueing import Job, step
from flask_queueing.middleware import WithoutOverlapping

from .accounts import ACCOUNTS, WRITES_IN_A_ROW, Account, add_point, call
from .ours import app, board, db, install, queue

__all__ = ["app", "install"]  # The rig uses these too.


class Write(Job):
    number: int
    account: Account

    def handle(self) -> None:
        board.stamp(self.number)
        self.account.points += 1


class BulkWrite(Write):
    bulk = 100


class LockedWrite(Write):
    def middleware(self):
        return [WithoutOverlapping(self.number % ACCOUNTS)]


class WriteInSteps(Job):
    number: int

    def handle(self) -> None:
        board.stamp(self.number)
        for position in range(WRITES_IN_A_ROW):
            step.run(f"write {position}", lambda: add_point(db.session, self.number))


class Call(Job):
    number: int

    async def handle(self) -> None:
        await call(self.number)


def queue_writes(numbers, kind=Write):
    accounts = db.session.scalars(db.select(Account).order_by(Account.id)).all()
    queue.dispatch_many(kind(number, accounts[number % ACCOUNTS]) for number in numbers)
    db.session.commit()


def queue_bulk_writes(numbers):
    queue_writes(numbers, BulkWrite)


def queue_locked_writes(numbers):
    queue_writes(numbers, LockedWrite)


def queue_steps(numbers):
    queue.dispatch_many(map(WriteInSteps, numbers))


def queue_calls(numbers):
    queue.dispatch_many(map(Call, numbers))
