"""The jobs of an app that was written for release 0.1.0.

The frozen stores name these classes and this module, and old workers import it. So add to it,
and use only what that release offers. If it stops working unchanged, so do users' apps.
"""

import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

from flask import current_app, g
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing import Event, Job, QueuedListener, job, once
from flask_queueing.middleware import RateLimited, WithoutOverlapping

from .diary import note

db = SQLAlchemy()


class Customer(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str] = mapped_column(String(50))


class Size(Enum):
    LARGE = "large"


@dataclass
class Parcel:
    size: Size
    price: Decimal


PARCEL = Parcel(Size.LARGE, Decimal("1.10"))
VALUES = [
    *(None, True, 7, 0.5, 'Zoë\'s "tea" \\ чай 🍵', b"\x00\xff", UUID(int=1), Path("a/b.txt")),
    *(date(2026, 3, 1), datetime(2026, 3, 1, 12, tzinfo=UTC), timedelta(minutes=90)),
    *((1, "a"), {2}, frozenset({3}), {4: "four"}, {"$": "a plain key"}),
]


def switch(name):
    """A file by which a test steers a job in another process. It is on once it exists."""
    return Path(current_app.config["FOLDER"], f"switch-{name}")


class Note(Job):
    text: str

    def handle(self):
        note(self.text)


class EarlyNote(Note):
    """The freezer's workers serve this queue, and leave `default` waiting."""

    queue = "early"


class LateNote(Note):
    """On a queue that a test can leave unserved, to look at the stored job."""

    queue = "late"


class UniqueNote(Note):
    unique = True


class DebouncedNote(Note):
    debounce = 60

    def unique_id(self):
        return "one key for all"


class NoteOnce(Note):
    key: str

    def handle(self):
        note(f"{self.text}: {'new' if once(self.key) else 'known'} key")


class LimitedNote(Note):
    rate: str

    def middleware(self):
        return [RateLimited("partner", self.rate)]


class Typed(Job):
    parcel: Parcel
    values: list

    def handle(self):
        note(f"typed {self.parcel!r} {self.values!r}")


class Greet(Job):
    customer: Customer

    def handle(self):
        note(f"greeted {self.customer.name} in {g.locale}")


class SecretGreet(Greet):
    password: str

    encrypted = True

    def handle(self):
        note(f"told {self.customer.name} {self.password} in {g.locale}")


class Weigh(Job):
    keep_for = timedelta(days=30)

    def handle(self) -> Parcel:
        note("weighed")
        return PARCEL


class SecretWeigh(Weigh):
    encrypted = True


class ClashingArguments(Job):
    """A later release may want these names for options, but an app has them already."""

    priority: int
    step: int
    bulk: bool
    using: str
    snooze: int
    expires: str

    def handle(self):
        values = self.priority, self.step, self.bulk, self.using, self.snooze, self.expires
        note(f"arguments {values}")


class ClashingMethods(Job):
    """The same for methods, which the queue must leave to the job."""

    def handle(self):
        note(f"methods {self.bulk()} {self.using()} {self.snooze()} {self.expires()}")

    def bulk(self):
        return "b"

    def using(self):
        return "u"

    def snooze(self):
        return "s"

    def expires(self):
        return "e"


@job
def rank(priority: int, step: int):
    note(f"function with priority {priority} and step {step}")


class Fragile(Job):
    """Fails for good, until the switch `mended` is on."""

    queue = "early"
    tries = 1

    def handle(self):
        if not switch("mended").exists():
            raise RuntimeError("The printer is on fire.")
        note("mended")


class SecondTry(Job):
    backoff = timedelta(hours=1)

    def handle(self):
        if self.attempt == 1:
            raise RuntimeError("Not yet.")
        note(f"retried, attempt {self.attempt}")


class Hold(Job):
    """Runs until the switch of its name is on."""

    name: str

    def handle(self):
        note(f"{self.name} began, attempt {self.attempt}")
        while not switch(self.name).exists():
            time.sleep(0.02)


class LockedHold(Hold):
    def middleware(self):
        return [WithoutOverlapping("the lock")]


class DoomedHold(Hold):
    tries = 1

    def failed(self, error):
        note(f"{self.name} failed with {type(error).__name__}")


class CustomerJoined(Event):
    customer: Customer


class Welcome(QueuedListener):
    def handle(self, event: CustomerJoined):
        note(f"welcomed {event.customer.name}")
