"""What the buttons do. Each posts one `target`: an id, a queue's name or a group of failures."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlencode

from flask import abort, redirect
from flask.typing import ResponseReturnValue

from ..admin import Admin
from ..batching import chunks
from ..cli.printing import plural
from ..settle import FAILURE

if TYPE_CHECKING:
    from .visit import Visit

_PATIENCE = 10  # seconds of work for one request, well inside a web server's timeout
_AT_ONCE = 500
_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


class Done(NamedTuple):
    n: int
    left: int = 0


class Action(NamedTuple):
    run: Callable[[Admin, str], Done]
    success: str
    no_effect: str = ""

    def report(self, n: int, left: int) -> str:
        text = self.success.format(jobs=plural(n, "job")) if n else self.no_effect
        return f"{text} That leaves {left:,}: press the button again to go on." if left else text


def _job(verb: Callable[[Admin, list[str]], list[str]], admin: Admin, job_id: str) -> Done:
    return Done(len(verb(admin, [job_id])))


def _failures(verb: Callable[[Admin, list[str]], list[str]], admin: Admin, group: str) -> Done:
    deadline = time.monotonic() + _PATIENCE
    # Oldest first, in case there is no time for all.
    ids = admin.ids("failed", label=None if group == "*" else FAILURE + group)[::-1]
    acted, left = 0, len(ids)
    for some in chunks(ids, _AT_ONCE):
        acted, left = acted + len(verb(admin, some)), left - len(some)
        if time.monotonic() > deadline:
            break
    return Done(acted, left)


def _queue(verb: Callable[[Admin, list[str]], object], admin: Admin, name: str) -> Done:
    verb(admin, [name])
    return Done(1)


_RETRIED = "Queued {jobs} again.", "Nothing was retried: it is no longer failed, or is a duplicate."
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
    "retry-batch": Action(lambda admin, batch: Done(admin.retry_batch(batch)), *_RETRIED),
    "cancel-batch": Action(
        lambda admin, batch: Done(admin.cancel_batch(batch)),
        "Cancelled the batch. Running jobs will finish.",
        "The batch had already finished.",
    ),
}


def act(visit: "Visit") -> ResponseReturnValue:
    name, target = visit.path["action"], visit.text("target")
    if name not in ACTIONS:
        abort(404)
    if not target:
        abort(400, "The form names nothing to act on.")
    done = ACTIONS[name].run(visit.admin, target)
    home, back = visit.link("overview"), visit.text("back")
    if not (back.startswith(home) and _LOCAL_ADDRESS.fullmatch(back)):
        back = home
    if name == "delete" and back == visit.link("job", job_id=target):
        back = visit.link("jobs", state="failed")
    report = urlencode({"did": name, **done._asdict()})
    return redirect(f"{back}{'&' if '?' in back else '?'}{report}", 303)
