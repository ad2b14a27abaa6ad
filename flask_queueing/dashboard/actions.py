"""What the buttons do. Each posts one `target`: an id, a queue's name or a group of failures."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..admin.admin import Admin
from ..rules.settling import FAILURE
from ..support.chunks import chunks
from ..support.text import plural

_PATIENCE = 10  # seconds of work for one request, well inside a web server's timeout
_AT_ONCE = 500


class Effect(NamedTuple):
    """How many things an action has changed, and how many it had no time for."""

    n: int
    left: int = 0


class Action(NamedTuple):
    """What a button does, and the notice that follows."""

    run: Callable[[Admin, str], Effect]
    success: str
    no_effect: str = ""

    def report(self, n: int, left: int) -> str:
        text = self.success.format(jobs=plural(n, "job")) if n else self.no_effect
        return f"{text} That leaves {left:,}: press the button again to go on." if left else text


def _job(verb: Callable[[Admin, list[str]], list[str]], admin: Admin, job_id: str) -> Effect:
    return Effect(len(verb(admin, [job_id])))


def _failures(verb: Callable[[Admin, list[str]], list[str]], admin: Admin, group: str) -> Effect:
    deadline = time.monotonic() + _PATIENCE
    # Oldest first, in case there is no time for all.
    ids = admin.ids("failed", label=None if group == "*" else FAILURE + group)[::-1]
    acted, left = 0, len(ids)
    for some in chunks(ids, _AT_ONCE):
        acted, left = acted + len(verb(admin, some)), left - len(some)
        if time.monotonic() > deadline:
            break
    return Effect(acted, left)


def _queue(verb: Callable[[Admin, list[str]], object], admin: Admin, name: str) -> Effect:
    verb(admin, [name])
    return Effect(1)


_RETRIED = (
    "Queued {jobs} again.",
    "Nothing was retried: it is no longer failed, is a duplicate, or its batch was cancelled.",
)
_DELETED = "Deleted {jobs}.", "Nothing was deleted: it is no longer failed."

ACTIONS = {
    "retry": Action(partial(_job, Admin.retry), *_RETRIED),
    "delete": Action(partial(_job, Admin.forget), *_DELETED),
    "run": Action(partial(_job, Admin.run_now), "The job is due now.", "It is no longer delayed."),
    "cancel": Action(partial(_job, Admin.cancel), "Cancelled the job.", "It had already ended."),
    "retry-group": Action(partial(_failures, Admin.retry), *_RETRIED),
    "delete-group": Action(partial(_failures, Admin.forget), *_DELETED),
    "pause": Action(partial(_queue, Admin.pause), "Paused. Running jobs will finish."),
    "resume": Action(partial(_queue, Admin.resume), "Resumed."),
    "retry-batch": Action(lambda admin, batch: Effect(admin.retry_batch(batch)), *_RETRIED),
    "cancel-batch": Action(
        lambda admin, batch: Effect(admin.cancel_batch(batch)),
        "Cancelled the batch. Running jobs will finish.",
        "The batch had already finished.",
    ),
}
