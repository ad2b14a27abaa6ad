"""Commands that steer workers, and the jobs that are still to end."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from ..admin.actions import WAITING
from ..admin.admin import Admin
from ..admin.inventory import connections_in_use
from ..app.runtime import current_runtime
from ..errors import QueueError
from ..jobs.info import BatchInfo, ChainInfo
from ..support.text import plural
from .base import (
    QUEUES,
    commands,
    confirm,
    connection_option,
    flatten,
    pass_admin,
    queue_option,
    words,
    yes_option,
)
from .printing import say


def _queue_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Take queues as arguments, and also the way `work` does."""

    @click.argument("names", metavar="[QUEUE]...", nargs=-1, type=QUEUES, callback=flatten)
    @queue_option("The same as QUEUE.")
    @wraps(command)
    def run(names: list[str], queues: list[str], **given: Any) -> None:
        command(queues=names + queues, **given)

    return run


@commands.command()
@connection_option
def restart(connection: str | None) -> None:
    """Have each worker exit after its current job. Its process manager starts a new one."""
    runtime = current_runtime()
    for name in [connection] if connection else connections_in_use(runtime):
        workers = Admin(runtime, name).restart()
        stock = sum(worker.stock for worker in workers)
        say(f"Asked {plural(len(workers) - stock, 'worker')} on {name} to finish and exit.")
        if stock:
            say(f"Restart {plural(stock, 'stock `rq worker`')} by hand.", "yellow")


@commands.command()
@_queue_arguments
@pass_admin
def pause(admin: Admin, queues: list[str]) -> None:
    """Start no more jobs from these queues, or from any. Running jobs finish."""
    admin.pause(queues or ["*"])
    say(f"Paused {_listed(queues)}. `{' '.join(['flask queue resume', *queues])}` undoes it.")


@commands.command()
@_queue_arguments
@pass_admin
def resume(admin: Admin, queues: list[str]) -> None:
    """Undo `pause`, for these queues or for all."""
    control = admin.control()
    if queues and "*" in control.paused:
        raise QueueError("All queues are paused together. Run `flask queue resume` with no name.")
    admin.resume(queues or ["*"])
    resumed = set(filter(control.pauses, queues)) if queues else control.paused
    if resumed:
        say(f"Resumed {_listed([] if '*' in resumed else sorted(resumed))}.")
    else:
        others = f" Paused: {_listed(sorted(control.paused))}." if control.paused else ""
        say(f"Nothing to resume.{others}")
    if admin.driver.poll().suspended:
        say("RQ is still suspended. `rq resume` lifts that.", "yellow")


@commands.command()
@_queue_arguments
@yes_option
@pass_admin
def clear(admin: Admin, queues: list[str], yes: bool) -> None:
    """Delete waiting jobs. Without a QUEUE, those of every queue. Running jobs finish."""
    if not (sizes := admin.sizes(WAITING, queues)):
        return say(f"No jobs are waiting on {_listed(queues) if queues else 'any queue'}.")
    names = _listed(list(sizes))
    confirm(f"delete {plural(sum(sizes.values()), 'waiting job')} from {names}", yes)
    return say(f"Deleted {plural(sum(map(admin.clear, sizes)), 'waiting job')} from {names}.")


@commands.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
@pass_admin
def cancel(admin: Admin, ids: Sequence[str], yes: bool) -> None:
    """Cancel jobs, waiting or running, chains or batches. For a batch, it asks first."""
    states = (*WAITING, "running")
    found = {each.id: each for each in (admin.resolve_any(word, states) for word in words(ids))}
    for each in found.values():
        if each.state not in states:
            raise QueueError(f"{each.id} is {each.state} already, so nothing was cancelled.")
    if batches := [each for each in found.values() if isinstance(each, BatchInfo)]:
        members = plural(sum(batch.pending for batch in batches), "unfinished job")
        confirm(f"cancel {plural(len(batches), 'batch')} with {members}", yes)
    missed = []
    for each in found.values():
        if not each.cancel():
            missed.append(each.id)
        elif isinstance(each, BatchInfo):
            say(f"Cancelled batch {each.id}. Members that are running will finish.")
        elif each.state == "running" and not isinstance(each, ChainInfo):
            say(f"Cancelling {each.name} {each.id}. Its worker is about to stop it.")
        elif each.id in admin.requests.cancelled_ids():
            say(f"Cancelling {each.name} {each.id}. A worker does so once the database is free.")
        else:
            say(f"Cancelled {each.name} {each.id}.")
    if missed:
        raise QueueError(
            f"Could not cancel {', '.join(missed)}: ended meanwhile, or running on a stock "
            "`rq worker`. `flask queue failed ID` shows a job's state."
        )


def _listed(queues: list[str]) -> str:
    return ", ".join(queues) or "all queues"
