"""Read by type checkers, which must object to the marked lines and to no other."""

from dataclasses import field
from datetime import timedelta

from flask_queueing import Batch, Chain, Event, Job, Listener, QueuedListener, job, step
from flask_queueing.jobs.base import Middleware
from flask_queueing.middleware import RateLimited, WithoutOverlapping


class Printer: ...


class Send(Job):
    number: int
    copies: list[str] = field(default_factory=list)

    queue = "emails"
    tries = 5
    timeout = timedelta(minutes=2)
    backoff = (10, 60)
    unique_until = "processing"

    def unique_id(self) -> str:
        return str(self.number)

    def retry_until(self) -> timedelta:
        return timedelta(hours=1)

    def middleware(self) -> list[Middleware]:
        return [WithoutOverlapping(self.number), RateLimited("mail", "5/s")]

    def handle(self, printer: Printer) -> None:
        self.progress(self.attempt, 5)

    def failed(self, error: BaseException) -> None: ...


class Careless(Job):
    tries = "three"  # wrong

    async def handle(self) -> None: ...


class Placed(Event):
    number: int


class Log(Listener):
    def handle(self, event: Placed) -> None: ...


class Confirm(QueuedListener):
    def should_queue(self, event: Placed) -> bool:
        return event.number > 0

    def handle(self, event: Placed) -> None: ...
    def failed(self, event: Placed, error: BaseException) -> None: ...


@job(tries=3)
def resize(path: str, *, queue: int = 1) -> int:
    return queue


def calls() -> int:
    Send(1, copies=["a"]).dispatch(queue="a", delay=timedelta(1))
    Chain(Send(1), Batch([Send(2), resize.bind("a")], then=Send(3))).dispatch()
    Placed(1).dispatch()
    resize.dispatch("a", queue=2)
    Send("1")  # wrong
    Send()  # wrong
    Send(1, tries=2)  # wrong
    Send(1).dispatch(delay="soon")  # wrong
    Placed(None)  # wrong
    resize.dispatch(1)  # wrong
    resize.bind("a", queue="images")  # wrong
    Chain(Send)  # wrong
    return resize("a")


async def fetch() -> str:
    return "page"


async def steps() -> tuple[int, str, int, list[str]]:
    count = step.run("count", lambda: 3, undo=Send(1))
    page = await step.run("fetch", fetch)
    placed = step.wait_for("placed", Placed, key=1)
    print(step.wait_for("late", Placed, key=1, timeout=60).number)  # wrong
    step.run("called already", 3)  # wrong
    step.sleep("nap", "an hour")  # wrong
    step.gather("classes", [Send])  # wrong
    return count, page, placed.number, list(step.each("letters", ["a", "b"]))
