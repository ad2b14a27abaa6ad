"""What the buttons do. Each looks at what came of it, and picks the notice that says so."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..admin.admin import Admin
from ..monitoring.backlog import Backlog
from ..rules.settling import FAILURE
from ..support.chunks import chunks
from .notices import Notice

_PATIENCE = 10  # seconds of work for one request, well inside a web server's timeout
_AT_ONCE = 500


class Press(NamedTuple):
    """What a button was pressed for."""

    target: str  # an id, a queue's name or a group of failures; "*" is all of them
    # These say which failures of a group the page showed.
    job_class: str
    shown_at: float
    shown: int


def _retry(admin: Admin, press: Press) -> Notice:
    if admin.retry([press.target]):
        return Notice("retried", 1)
    job = admin.find(press.target)
    return Notice("retry-refused" if job and job.state == "failed" else "not-retried")


def _delete(admin: Admin, press: Press) -> Notice:
    return Notice("deleted", 1) if admin.forget([press.target]) else Notice("not-deleted")


def _run_now(admin: Admin, press: Press) -> Notice:
    job = admin.find(press.target)
    if job is None or not job.run_now():
        return Notice("not-hurried")
    if job.held:
        return Notice("still-held")
    return Notice("hurried-paused" if Backlog(admin).is_paused(job.queue) else "hurried")


def _cancel(admin: Admin, press: Press) -> Notice:
    was_accepted = bool(admin.cancel([press.target]))
    job = admin.find(press.target)
    state = job.state if job else None
    if was_accepted:
        return Notice("cancelled" if state == "cancelled" else "asked-to-stop")
    return Notice("cannot-stop" if state == "running" else "not-cancelled")


class _Tally(NamedTuple):
    tried: int
    changed: int
    left: int


def _retry_group(admin: Admin, press: Press) -> Notice:
    tried, changed, left = _act_on_shown_failures(admin, press, admin.retry)
    if changed:
        return Notice("retried", changed, left)
    return Notice("retry-refused" if tried else "not-retried", left=left)


def _delete_group(admin: Admin, press: Press) -> Notice:
    _, changed, left = _act_on_shown_failures(admin, press, admin.forget)
    return Notice("deleted" if changed else "not-deleted", changed, left)


def _act_on_shown_failures(
    admin: Admin, press: Press, act: Callable[[list[str]], list[str]]
) -> _Tally:
    """A job that has failed since the page was made is left alone, as nobody has seen it."""
    deadline = time.monotonic() + _PATIENCE
    label = None if press.target == "*" else FAILURE + press.target
    tried = changed = 0
    # The oldest go first, in case there is no time for all.
    for ids in chunks(admin.ids("failed", label=label)[::-1], _AT_ONCE):
        found = admin.driver.jobs(ids)
        jobs = [found[job_id] for job_id in ids if job_id in found]
        if press.job_class:
            jobs = [job for job in jobs if job.read_payload().job == press.job_class]
        shown = [job.id for job in jobs if job.due <= press.shown_at][: press.shown - tried]
        tried += len(shown)
        changed += len(act(shown))
        if time.monotonic() > deadline:
            return _Tally(tried, changed, press.shown - tried)
    return _Tally(tried, changed, 0)


def _pause(admin: Admin, press: Press) -> Notice:
    admin.pause([press.target])
    return Notice("paused")


def _resume(admin: Admin, press: Press) -> Notice:
    before = admin.control()
    was_paused = bool(before.paused) if press.target == "*" else before.pauses(press.target)
    admin.resume([press.target])
    if admin.control().pauses(press.target):
        return Notice("all-paused")
    if Backlog(admin).suspended:
        return Notice("suspended")
    return Notice("resumed" if was_paused else "not-paused")


def _retry_batch(admin: Admin, press: Press) -> Notice:
    failed = admin.failed_members(press.target)
    if retried := admin.retry(failed):
        return Notice("retried", len(retried))
    return Notice("retry-refused" if failed else "not-retried")


def _cancel_batch(admin: Admin, press: Press) -> Notice:
    return Notice("batch-cancelled" if admin.cancel_batch(press.target) else "batch-ended")


ACTIONS: dict[str, Callable[[Admin, Press], Notice]] = {
    "retry": _retry,
    "delete": _delete,
    "run": _run_now,
    "cancel": _cancel,
    "retry-group": _retry_group,
    "delete-group": _delete_group,
    "pause": _pause,
    "resume": _resume,
    "retry-batch": _retry_batch,
    "cancel-batch": _cancel_batch,
}
