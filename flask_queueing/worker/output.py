"""What a worker prints: a line for each job, for people or as JSON."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

from ..format.outcomes import Ending, Retry, Returned, Snoozed
from ..format.payload import Payload, encode
from ..format.stored import StoredJob
from ..support.text import duration, printable

_LONGEST = 200  # characters of a name or an error
_COLOURS = {"done": "green", "failed": "red", "retry": "yellow", "cancelled": "yellow"}


class Output:
    """Writes a worker's lines to standard output."""

    def __init__(self, descriptor: int, *, as_json: bool = False, quiet: bool = False) -> None:
        """It has a descriptor of its own, because the app may close or replace `sys.stdout`."""
        self._descriptor = descriptor
        self._as_json, self._quiet = as_json, quiet
        self._coloured = os.isatty(descriptor)
        # In a terminal it is clear which day it is. A file is read days later.
        self._time_format = "%H:%M:%S" if os.isatty(descriptor) else "%Y-%m-%d %H:%M:%S"
        self._lock = threading.Lock()

    def notice(self, event: str, text: str, **details: Any) -> None:
        if not self._quiet:
            fields = {"event": event, "time": datetime.now(UTC), "message": text, **details}
            self._print([encode(fields).decode() if self._as_json else text])

    def jobs(self, attempts: Iterable[tuple[StoredJob, Payload, Ending]]) -> None:
        if not self._quiet:
            write = self._json if self._as_json else self._text
            self._print([write(job, _name(payload), ending) for job, payload, ending in attempts])

    def _text(self, job: StoredJob, name: str, ending: Ending) -> str:
        outcome, words = ending.outcome, ending.kind
        if isinstance(outcome, Retry):
            words = f"retrying in {duration(outcome.delay)}" if outcome.delay else "retrying now"
        elif isinstance(outcome, Snoozed):
            words = f"snoozed for {duration(outcome.delay)}"
        elif isinstance(outcome, Returned):
            words = "handed back"
        if self._coloured:
            words = click.style(words, fg=_COLOURS.get(ending.kind))
        took = duration(round(ending.seconds, 4 if ending.seconds < 1 else 1), exact=True)
        line = (
            f"{time.strftime(self._time_format)}  {printable(name, _LONGEST):<24}  {job.id}  "
            f"attempt {_attempt_number(job)}  {took:>8}  {words}"
        )
        return f"{line}  {printable(ending.failure, _LONGEST)}" if ending.failure else line

    def _json(self, job: StoredJob, name: str, ending: Ending) -> str:
        fields = {
            "event": "job",
            "time": datetime.now(UTC),
            "id": job.id,
            "name": name,
            "queue": job.queue,
            "attempt": _attempt_number(job),
            "seconds": round(ending.seconds, 6),
            "outcome": ending.kind,
            "error": str(ending.failure) if ending.failure else None,
        }
        return encode(fields).decode()

    def _print(self, lines: list[str]) -> None:
        data = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
        with self._lock, suppress(OSError):  # Jobs matter more than a log that has gone away.
            while data:
                data = data[os.write(self._descriptor, data) :]


def _name(payload: Payload) -> str:
    return f"{payload.name}.failed()" if payload.hook else payload.name


def _attempt_number(job: StoredJob) -> int:
    status = job.read_status()
    return 1 if status.failed else status.attempts + 1
