"""Storing new jobs that no rule applies to. The usual kind has a short script of its own."""

import math
from collections.abc import Sequence

from ...format.stored import NewJob
from ..lines import PLAIN, line_of
from . import changes, layout, staging, writes
from .link import CHUNK, Link


def push(link: Link, jobs: Sequence[NewJob]) -> None:
    if _are_usual(jobs):
        rows = [(j.id, layout.wrap(j.payload), j.title, str(math.ceil(j.timeout))) for j in jobs]
        link.run("push", layout.timestamp(), jobs[0].queue, rows)
    else:
        changes.apply(link, writes.for_new_jobs(jobs))


def _are_usual(jobs: Sequence[NewJob]) -> bool:
    """Whether they all go straight to the end of one queue, and are few enough for one script."""
    if not 0 < len(jobs) <= min(CHUNK, staging.MOST_ROWS):
        return False
    queue, size = jobs[0].queue, 0
    for job in jobs:
        if job.queue != queue or job.delay or job.token or line_of(job.payload) != PLAIN:
            return False
        size += len(job.payload)
    return size <= staging.MOST_BYTES
