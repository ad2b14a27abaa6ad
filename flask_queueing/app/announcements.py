"""Sending the signals for jobs that have been stored, or skipped as duplicates."""

import logging
from collections.abc import Iterable, Sequence

from flask import Flask

from .. import signals
from ..format.plans import Plan
from ..format.stored import NewJob
from ..rules.saved_schedules import CHANGE_JOB

log = logging.getLogger("flask_queueing")


def announce_stored(app: Flask, plans: Iterable[Plan], duplicates: Sequence[NewJob]) -> None:
    announce_duplicates(app, duplicates)
    if signals.job_queued.receivers:
        skipped = {job.id for job in duplicates}
        for plan in plans:
            if isinstance(plan, NewJob) and plan.id not in skipped and _is_a_job(plan):
                signals.emit(signals.job_queued, app, job=_reference(plan))


def announce_duplicates(app: Flask, duplicates: Iterable[NewJob]) -> None:
    for job in map(_reference, duplicates):
        log.info("Skipped %s: an equal job is queued or running.", job.name)
        signals.emit(signals.job_duplicate, app, job=job)


def _is_a_job(job: NewJob) -> bool:
    """Events and changes of schedules only travel as jobs do."""
    payload = job.read_payload()
    return not payload.event_key and payload.job != CHANGE_JOB


def _reference(job: NewJob) -> signals.JobRef:
    return signals.JobRef(job.id, job.read_payload().name, job.queue)
