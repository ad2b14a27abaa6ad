"""What the dashboard says after a button. Only a notice's name and numbers are in the address."""

from typing import NamedTuple

from ..support.text import plural

_TEXTS = {
    "retried": "Queued {jobs} again.",
    "not-retried": "Nothing was retried: it is no longer failed.",
    "retry-refused": "Nothing was retried: an equal job is under way, or its batch was cancelled.",
    "deleted": "Deleted {jobs}.",
    "not-deleted": "Nothing was deleted: it is no longer failed.",
    "hurried": "Skipped the job's delay. Any lock or limit still applies.",
    "hurried-paused": "Skipped the job's delay, but its queue is paused.",
    "still-held": (
        "The job waits for a lock or a limit, which this does not lift. "
        "It will ask again, and go on waiting if there is no room."
    ),
    "not-hurried": "Nothing changed: the job has no delay to skip.",
    "cancelled": "Cancelled the job.",
    "asked-to-stop": "Asked the job to stop. This page shows how it ends.",
    "cannot-stop": "Nothing changed: the job runs on a stock rq worker, which we cannot stop.",
    "not-cancelled": "It had already ended.",
    "paused": "Paused. Running jobs will finish.",
    "resumed": "Resumed.",
    "not-paused": "Nothing changed: it was not paused.",
    "all-paused": "The queue is still paused, because all queues are. Press Resume all.",
    "suspended": "No job starts yet, because RQ is suspended.",
    "batch-cancelled": "Cancelled the batch. Running jobs will finish.",
    "batch-ended": "The batch had already ended.",
    "stale-form": (
        "Nothing changed: the form was out of date, or came from another site. Try again."
    ),
}


class Notice(NamedTuple):
    """What an action did, to how many jobs, and how many more it had no time for."""

    did: str
    n: int = 0
    left: int = 0

    @property
    def text(self) -> str:
        """Empty for a name that stands for no notice."""
        text = _TEXTS.get(self.did, "").format(jobs=plural(self.n, "job"))
        if text and self.left:
            return f"{text} That leaves {self.left:,}: press the button again to go on."
        return text
