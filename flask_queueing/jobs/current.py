"""How a job reaches the rest of the queue: through the app's client, or the running attempt.

Both are built in packages that import this one, so they are known here only as Protocols.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime, tzinfo
from typing import Any, Protocol

import sqlalchemy as sa
from flask import current_app
from sqlalchemy.orm import Session, scoped_session

from ..errors import ConfigurationError, QueueError
from ..format.payload import Payload
from ..support import units
from .handle import Handle
from .info import BatchInfo
from .options import QueueName

CLIENT = "queueing.client"  # its key in `app.extensions`

Transactional = Session | scoped_session[Any] | sa.Connection  # what a dispatch can go with


class Client(Protocol):
    """The way into one app's queue."""

    def following(self, session: Transactional) -> AbstractContextManager[None]:
        """Inside this block, dispatches go with the transaction of `session`."""

    def dispatch(
        self,
        item: Any,
        queue: QueueName | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
    ) -> Handle: ...

    def dispatch_many(self, items: Iterable[Any]) -> int: ...

    def run_now(self, job: Any) -> Any: ...

    def notify(self, event: Any) -> None: ...

    def save_schedule(
        self,
        name: str,
        job: Any,
        cron: str | None,
        timezone: str | tzinfo,
        every: units.Duration | None,
    ) -> None: ...

    def remove_schedule(self, name: str) -> None: ...

    def run_schedule(self, definition: Any, connection: str) -> Handle: ...


class RunningAttempt(Protocol):
    """What a job can ask and do while it runs."""

    job: Any
    job_id: str
    number: int
    connection_name: str
    payload: Payload

    @property
    def holds_dispatches(self) -> bool:
        """Whether a dispatch has to go with the next commit, even if nothing has been written."""

    def of_job(self, job: object) -> "RunningAttempt":
        """The attempt of one of the jobs that a `handle_many` was given, or else this one."""

    def before_release(self) -> None: ...

    def find_batch(self) -> BatchInfo | None: ...

    def add_to_batch(self, jobs: Iterable[Any]) -> None: ...

    def note_cancelled(self, ids: Iterable[str]) -> None: ...

    def report_progress(self, done: float, total: float, message: str) -> None: ...

    def is_stopping(self) -> bool: ...


# A context variable, and not a thread's own, because many attempts can share one thread.
running_attempt: ContextVar[RunningAttempt] = ContextVar("flask_queueing.attempt")


def attempt_of(job: object) -> RunningAttempt:
    if (attempt := running_attempt.get(None)) is None:
        raise QueueError(f"{type(job).__name__} is not running. Try dispatch_sync().")
    return attempt.of_job(job)


def current_client() -> Client:
    client: Client = from_current_app(CLIENT)
    return client


def from_current_app(key: str) -> Any:
    """One of the objects that `init_app` has put in `app.extensions`."""
    try:
        # Reading an attribute through Flask's proxy would take several times as long.
        return current_app._get_current_object().extensions[key]  # type: ignore[attr-defined]  # noqa: SLF001
    except RuntimeError:
        raise ConfigurationError(
            "This needs an app. Wrap it in `with app.app_context():`."
        ) from None
    except KeyError:
        raise ConfigurationError("This app has no queue. Call queue.init_app(app).") from None
