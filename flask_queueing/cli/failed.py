"""Commands for failed jobs."""

import heapq
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click

from ..admin.admin import Admin
from ..errors import QueueError
from ..jobs.info import BatchInfo, ChainInfo, JobInfo, StepInfo
from ..support import units
from ..support.chunks import chunks
from ..support.text import duration, plural
from .base import (
    Parsed,
    commands,
    confirm,
    json_option,
    pass_admin,
    queue_option,
    words,
    yes_option,
)
from .printing import moment, print_json, print_json_array, print_table, say, say_lines

_SHOWN = 50
_ERROR_WIDTH = 120
_only_queues = queue_option("Only the jobs of these queues.")


def _hours(value: object) -> float:
    """Seconds, from a bare number of hours or from text such as "7 days"."""
    text = str(value).strip()
    try:
        return units.seconds(f"{text} h" if text[-1:].isdecimal() else text)
    except ValueError:
        raise ValueError(f"{value!r} is not a number of hours, such as 168 or 0.5") from None


@commands.command()
@click.argument("job_id", metavar="[ID]", required=False)
@_only_queues
@click.option(
    "--limit", type=Parsed("n", units.count), help=f"How many to list. [{_SHOWN}; all with --json]"
)
@json_option
@pass_admin
def failed(
    admin: Admin, job_id: str | None, queues: list[str], limit: int | None, as_json: bool
) -> None:
    """List failed jobs, or show one with its traceback. The latest come first."""
    if job_id is not None:
        job = admin.resolve(job_id, ["failed"])
        return print_json(_details(job)) if as_json else _show(job)
    sizes = admin.sizes(["failed"], queues)
    total = sum(sizes.values())
    limit = min(limit or (total if as_json else _SHOWN), total)
    streams = [
        (job for ids in chunks(_latest(admin, queue, limit), 500) for job in admin.load(ids))
        for queue in (sizes if queues else [None])
    ]
    jobs = islice(heapq.merge(*streams, key=_failed_at, reverse=True), limit)
    if as_json:
        return print_json_array(map(_summary, jobs))
    if not total:
        return say("No failed jobs.")
    print_table(("ID", "Job", "Queue", "Failed", "Error"), map(_row, jobs))
    shown = f"The latest {limit:,} of " if limit < total else ""
    more = " --limit shows more." if shown else ""
    return say(f"{shown}{plural(total, 'failed job')}.{more}")


@commands.command()
@click.argument("ids", metavar="ID...|all", nargs=-1, required=True)
@queue_option("With all: only the jobs of these queues.")
@pass_admin
def retry(admin: Admin, ids: Sequence[str], queues: list[str]) -> None:
    """Queue failed jobs again, with fresh tries. A batch's id stands for its failed members."""
    typed = words(ids)
    if everything := [word.lower() for word in typed] == ["all"]:
        wanted = _all_failed(admin, queues)
    elif queues:
        raise QueueError("--queue goes with `retry all`. Leave it out when you give ids.")
    else:
        wanted = []
        for found in [admin.resolve_any(word, ["failed"]) for word in typed]:
            if isinstance(found, ChainInfo) and found.current:
                found = found.current
            is_batch = isinstance(found, BatchInfo)
            wanted += admin.failed_members(found.id) if is_batch else [_failed_id(found)]
    retried = admin.retry(wanted)
    say(f"Queued {plural(len(retried), 'job')} again.")
    if left := set(wanted) - set(retried):
        reason = (
            f"Left {plural(len(left), 'job')} alone: retried meanwhile, in a cancelled batch, "
            "or a duplicate of a unique job that is under way. "
            "`flask queue failed` lists what is still failed."
        )
        if not everything:
            raise QueueError(reason)
        say(reason)


@commands.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
@pass_admin
def forget(admin: Admin, ids: Sequence[str], yes: bool) -> None:
    """Delete some failed jobs."""
    _delete(admin, list({_failed_id(admin.resolve(i, ["failed"])) for i in words(ids)}), yes)


@commands.command()
@_only_queues
@yes_option
@pass_admin
def flush(admin: Admin, queues: list[str], yes: bool) -> None:
    """Delete all failed jobs."""
    _delete(admin, _all_failed(admin, queues), yes)


@commands.command("prune-failed")
@click.option(
    "--hours", "age", type=Parsed("hours", _hours), default=168, help="Keep what is newer. [168]"
)
@click.option(
    "--once-hours",
    "once_age",
    type=Parsed("hours", _hours),
    help="Also delete the keys of once() that are older than this. Their effects can then repeat.",
)
@yes_option
@pass_admin
def prune_failed(admin: Admin, age: float, once_age: float | None, yes: bool) -> None:
    """Delete old failed jobs and old finished batches."""
    keys = "" if once_age is None else f", and once() keys older than {once_age / 3600:g} h"
    confirm(f"delete failed jobs and finished batches older than {age / 3600:g} h{keys}", yes)
    jobs, batches = admin.prune_failed(age), admin.prune_batches(age)
    say(f"Deleted {plural(jobs, 'failed job')} and {plural(batches, 'finished batch')}.")
    if once_age is not None:
        say(f"Deleted {plural(admin.prune_once(once_age), 'once() key')}.")


def _latest(admin: Admin, queue: str | None, limit: int) -> list[str]:
    return admin.driver.browse("failed", 0, limit, queue=queue)[0] if limit else []


def _all_failed(admin: Admin, queues: list[str]) -> list[str]:
    return [i for name in admin.sizes(["failed"], queues) for i in admin.ids("failed", queue=name)]


def _failed_id(job: JobInfo | BatchInfo) -> str:
    if job.state != "failed":
        raise QueueError(
            f"Job {job.id} is {job.state}, not failed. `flask queue failed` lists the failed ones."
        )
    return job.id


def _failed_at(job: JobInfo) -> datetime:
    return job.failed_at or datetime.now(UTC)  # It may have been retried since it was listed.


def _delete(admin: Admin, ids: list[str], yes: bool) -> None:
    if ids:
        confirm(f"delete {plural(len(ids), 'failed job')}", yes)
    say(f"Deleted {plural(len(admin.forget(ids)), 'failed job')}.")


def _row(job: JobInfo) -> tuple[object, ...]:
    error = (job.error or "").strip()
    brief = error.partition("\n")[0][:_ERROR_WIDTH]
    if brief != error:
        brief += "…"
    return job.id, job.name, job.queue, moment(_failed_at(job).astimezone()), brief


def _summary(job: JobInfo) -> dict[str, Any]:
    names = "id", "name", "title", "queue", "state", "attempts", "failed_at", "error", "batch_id"
    return {name: getattr(job, name) for name in names}


def _details(job: JobInfo) -> dict[str, Any]:
    names = "number", "started", "seconds", "outcome", "error"
    history = [{name: getattr(attempt, name) for name in names} for attempt in job.history]
    extra = {"arguments": job.arguments, "traceback": job.traceback, "history": history}
    return _summary(job) | extra | {"steps": job.steps}


def _step_row(step: StepInfo) -> tuple[object, ...]:
    details = [step.details, f"until {moment(step.until.astimezone())}" if step.until else ""]
    at = moment(step.at.astimezone()) if step.at else None
    return step.name, step.state, at, ", ".join(filter(None, details))


def _show(job: JobInfo) -> None:
    when = f" at {moment(job.failed_at.astimezone())}" if job.failed_at else ""
    say(f"{job.title or job.name}  {job.id}")
    say(f"On {job.queue}; {job.state}{when}, after {plural(job.attempts, 'attempt')}.")
    say()
    say_lines(f"Arguments: {job.arguments}")
    say()
    if job.steps:
        print_table(("Step", "State", "At", "Details"), map(_step_row, job.steps))
        say()
    for attempt in job.history:
        say(f"Attempt {attempt.number}, {duration(attempt.seconds)}: {attempt.error or 'done'}")
    if text := job.traceback or job.error:
        say()
        say_lines(text)
