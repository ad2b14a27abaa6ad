"""What a worker prints: a line for each job, for people or as JSON."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

from .. import units
from ..message import Body, Stored, encode
from ..outcome import Outcome

_COLOURS = {"done": "green", "failed": "red", "retry": "yellow", "cancelled": "yellow"}


def one_line(text: str, limit: int = 200) -> str:
    """Text that can neither start a new line nor steer the terminal."""
    line = "".join(letter if letter.isprintable() else " " for letter in text[: limit + 1])
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


class Output:
    def __init__(self, *, as_json: bool = False, quiet: bool = False) -> None:
        self._as_json, self._quiet = as_json, quiet
        self._coloured = sys.stdout.isatty()

    def notice(self, event: str, text: str, **details: Any) -> None:
        if not self._quiet:
            fields = {"event": event, "time": datetime.now(UTC), "message": text, **details}
            self._print([encode(fields).decode() if self._as_json else text])

    def jobs(self, attempts: Iterable[tuple[Stored, Body, Outcome]]) -> None:
        if not self._quiet:
            write = self._json if self._as_json else self._text
            self._print(
                [
                    write(job, body, outcome, *_summary(job, body, outcome))
                    for job, body, outcome in attempts
                ]
            )

    def _text(
        self, job: Stored, body: Body, outcome: Outcome, name: str, number: int, kind: str
    ) -> str:
        words = {"retry": "retrying", "returned": "handed back"}.get(kind, kind)
        if kind == "retry":
            words += f" in {units.spell(outcome.delay)}" if outcome.delay else " now"
        if self._coloured:
            words = click.style(words, fg=_COLOURS.get(kind))
        return (
            f"{time.strftime('%H:%M:%S')}  {one_line(name):<24}  {job.id}  attempt {number}  "
            f"{units.spell(outcome.seconds):>8}  {words}"
        ) + (f"  {one_line(str(outcome.failure))}" if outcome.failure else "")

    def _json(
        self, job: Stored, body: Body, outcome: Outcome, name: str, number: int, kind: str
    ) -> str:
        fields = {
            "event": "job",
            "time": datetime.now(UTC),
            "id": job.id,
            "name": name,
            "queue": job.queue,
            "attempt": number,
            "seconds": round(outcome.seconds, 6),
            "outcome": kind,
            "error": str(outcome.failure) if outcome.failure else None,
        }
        return encode(fields).decode()

    def _print(self, lines: list[str]) -> None:
        if lines:
            with suppress(OSError, UnicodeError):  # Jobs matter more than a log that has gone away.
                click.echo("\n".join(lines))


def _summary(job: Stored, body: Body, outcome: Outcome) -> tuple[str, int, str]:
    notes, kind = job.read_notes(), str(outcome.kind)
    if kind == "detached" or body.hook:
        kind = "failed" if outcome.failure else "done"
    return (
        body.name + ".failed()" * bool(body.hook),
        1 if notes.failed else notes.attempts + 1,
        kind,
    )
