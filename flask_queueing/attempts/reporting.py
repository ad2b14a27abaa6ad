"""Telling the log and the signals how an attempt has ended."""

import logging

from flask import Flask

from .. import signals
from ..format.outcomes import Cancelled, Done, Failed, HookRaised, Outcome, Retry, Snoozed
from ..format.payload import Payload

log = logging.getLogger("flask_queueing.jobs")
_general_log = logging.getLogger("flask_queueing")


def announce_outcome(
    app: Flask, job: signals.JobRef, payload: Payload, outcome: Outcome, error: BaseException | None
) -> None:
    if payload.hook and not isinstance(outcome, HookRaised | Cancelled):
        return
    logged = None if payload.encrypted else error  # Its message may quote the arguments.
    match outcome:
        case Done():
            signals.emit(signals.job_succeeded, app, job=job)
        case Cancelled(failure=failure):
            if failure:
                log.warning("%s %s was not run: %s", job.name, job.id, failure)
            signals.emit(signals.job_cancelled, app, job=job)
        case Retry(delay=delay, failure=None) | Snoozed(delay=delay):
            signals.emit(signals.job_retrying, app, job=job, error=None, delay=delay)
        case Retry(delay=delay, failure=failure):
            log.warning("%s %s will be retried: %s", job.name, job.id, failure, exc_info=logged)
            signals.emit(signals.job_retrying, app, job=job, error=error, delay=delay)
        case Failed(failure=failure):
            log.error("%s %s failed: %s", job.name, job.id, failure, exc_info=logged)
            signals.emit(signals.job_failed, app, job=job, error=error)
        case HookRaised():
            _general_log.error("%s.failed() raised.", job.name, exc_info=logged)
