"""The app with this queue, on its defaults, and a job for each feature that is timed."""

import time

from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import Batch, Chain, Event, Job, QueuedListener, Queueing, once, step
from flask_queueing.app.drafts import draft
from flask_queueing.app.runtime import current_runtime
from flask_queueing.format.failures import describe
from flask_queueing.format.outcomes import Ending, Failed
from flask_queueing.middleware import (
    FailOnException,
    RateLimited,
    Skip,
    ThrottlesExceptions,
    WithoutOverlapping,
)
from flask_queueing.rules.settling import settle
from flask_queueing.support.chunks import chunks
from flask_queueing.support.ids import new_id

from .app import app, board, db

CHUNK = 1000

queue = Queueing(app, db)


class Order(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]


class Tiny(Job):
    number: int

    def handle(self) -> None:
        board.stamp(self.number)


class Slow(Tiny):
    seconds: float

    def handle(self) -> None:
        super().handle()
        time.sleep(self.seconds)


class Hold(Tiny):
    gate: int

    timeout = 3600

    def handle(self) -> None:
        super().handle()
        while not board.times[self.gate]:
            time.sleep(0.001)


class WithModel(Job):
    order: Order

    def handle(self) -> None:
        board.stamp(self.order.number)


class WithModels(Tiny):
    orders: list[Order]


class WithRows(Tiny):
    rows: list[dict]


class WithText(Tiny):
    text: str


class Unique(Tiny):
    unique = True


class Once(Tiny):
    def handle(self) -> None:
        if once(f"job:{self.job_id}"):
            super().handle()


class Flaky(Tiny):
    backoff = 0

    def handle(self) -> None:
        if self.attempt == 1:
            raise ConnectionError("The first attempt always fails.")
        super().handle()


MIDDLEWARE = {
    "own lock": lambda job: WithoutOverlapping(str(job.number)),
    "one lock": lambda job: WithoutOverlapping("all"),
    "rate": lambda job: RateLimited("all", "1000000/minute"),
    "throttle": lambda job: ThrottlesExceptions("all"),
    "fail": lambda job: FailOnException(KeyError),
    "skip": lambda job: Skip(False),
}


class Guarded(Tiny):
    guard: str

    def middleware(self):
        return [MIDDLEWARE[self.guard](self)]


class InBulk(Tiny):
    bulk = 100


class Gather(Job):
    numbers: list[int]

    def handle(self) -> None:
        step.gather("parts", [Tiny(number) for number in self.numbers])


class Arrived(Event):
    job_key: str

    def wait_key(self) -> str:
        return self.job_key


class Wait(Tiny):
    key: str

    def handle(self) -> None:
        step.wait_for("arrival", Arrived, key=self.key, timeout=3600)
        super().handle()


class Announce(Job):
    key: str

    def handle(self) -> None:
        Arrived(self.key).dispatch()


class Happened(Event):
    number: int


@queue.listen
class Hear(QueuedListener):
    def handle(self, event: Happened) -> None:
        board.stamp(event.number)


def install():
    app.app_context().push()
    db.create_all()


def dispatch(number):
    Tiny(number).dispatch()


def dispatch_many(numbers):
    queue.dispatch_many(map(Tiny, numbers))


def hold(number, gate):
    Hold(number, gate).dispatch()


def urgent(number):
    Tiny(number).dispatch(queue="urgent")


def slow(numbers, seconds):
    queue.dispatch_many(Slow(number, seconds) for number in numbers)


def store_delayed(count):
    """Through the driver, since a million single dispatches would take many minutes."""
    runtime = current_runtime()
    for jobs in chunks(map(Tiny, range(count)), CHUNK):
        runtime.driver().push([draft(runtime, job, None, 86_400).build() for job in jobs])


def store_failed(count):
    """Settle jobs as a worker would after their last try, without the time to run them."""
    driver = current_runtime().driver()
    outcome = Ending(Failed(describe(ConnectionError("The server is down."))))
    for numbers in chunks(range(count), CHUNK):
        dispatch_many(numbers)
        while jobs := driver.claim("default", CHUNK, "benchmark"):
            settle(driver, [(job, outcome) for job in jobs])


def first_id(state, offset=0):
    ids, _ = current_runtime().driver().browse(state, offset, 1)
    return next(iter(ids), None)


def with_model(numbers):
    orders = [Order(number=number) for number in numbers]
    db.session.add_all(orders)
    queue.dispatch_many(map(WithModel, orders))
    db.session.commit()


def with_1000_models(numbers):
    orders = [Order(number=number) for number in range(1000)]
    db.session.add_all(orders)
    queue.dispatch_many(WithModels(number, orders) for number in numbers)
    db.session.commit()


def with_100_kb_of_dicts(numbers):
    rows = [{"id": n, "name": "Desk lamp", "price": 19.5, "in_stock": True} for n in range(1700)]
    queue.dispatch_many(WithRows(number, rows) for number in numbers)


def with_100_kb(numbers):
    queue.dispatch_many(WithText(number, "x" * 100_000) for number in numbers)


def unique(numbers):
    queue.dispatch_many(map(Unique, numbers))


def idempotent(numbers):
    queue.dispatch_many(map(Once, numbers))


def retried(numbers):
    queue.dispatch_many(map(Flaky, numbers))


def guarded(numbers, guard):
    queue.dispatch_many(Guarded(number, guard) for number in numbers)


def events(numbers):
    for number in numbers:
        Happened(number).dispatch()


def chains(numbers, length=None):
    length = length or len(numbers)
    for start in range(0, len(numbers), length):
        Chain(*map(Tiny, numbers[start : start + length])).dispatch()


def batch(numbers):
    Batch(map(Tiny, numbers[:-1]), then=Tiny(numbers[-1])).dispatch()


def on_100_queues(numbers):
    for number in numbers:
        Tiny(number).dispatch(queue=f"queue-{number % 100}")


def on_5000_queues(numbers):
    queue.dispatch_many(Tiny(n).using(queue=f"tenant-{n % 5000}") for n in numbers)


def in_bulk(numbers):
    queue.dispatch_many(map(InBulk, numbers))


def gathered(numbers):
    queue.dispatch_many(map(Gather, chunks(numbers, 100)))


def waiting(numbers):
    """All the jobs have begun to wait by the time that the events are dispatched."""
    keys = [new_id() for _ in numbers]
    queue.dispatch_many(map(Wait, numbers, keys))
    queue.dispatch_many(map(Announce, keys))


def place_order(with_job):
    """Milliseconds for one transaction."""
    start = time.perf_counter()
    order = Order(number=0)
    db.session.add(order)
    if with_job:
        WithModel(order).dispatch()
    db.session.commit()
    return 1000 * (time.perf_counter() - start)
