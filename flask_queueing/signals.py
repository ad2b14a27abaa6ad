"""Blinker signals for each step of a job's and a worker's life. The sender is the app."""

import logging
from dataclasses import dataclass
from typing import Any

from blinker import Namespace, Signal
from flask import Flask

__all__ = [
    "JobRef",
    "failure_share_high",
    "job_cancelled",
    "job_duplicate",
    "job_failed",
    "job_queued",
    "job_retrying",
    "job_started",
    "job_succeeded",
    "queue_unserved",
    "wait_too_long",
    "worker_started",
    "worker_stopped",
]

_signals = Namespace()

job_queued = _signals.signal("job-queued", "A dispatched job was stored: job.")
job_duplicate = _signals.signal("job-duplicate", "A unique job was skipped: job.")
job_started = _signals.signal("job-started", "An attempt begins: job, instance.")
job_succeeded = _signals.signal("job-succeeded", "An attempt committed: job.")
job_retrying = _signals.signal("job-retrying", "A job will be tried again: job, error, delay.")
job_failed = _signals.signal("job-failed", "A job failed for good: job, error.")
job_cancelled = _signals.signal("job-cancelled", "A job was cancelled: job.")

worker_started = _signals.signal("worker-started", "A worker is listening: worker (its id).")
worker_stopped = _signals.signal("worker-stopped", "A worker is about to exit: worker, reason.")

wait_too_long = _signals.signal("wait-too-long", "Past QUEUE_ALERT_WAIT: queue, value.")
failure_share_high = _signals.signal(
    "failure-share-high", "Past QUEUE_ALERT_FAILURE_SHARE: queue, value."
)
queue_unserved = _signals.signal("queue-unserved", "Jobs wait for no worker: queue, value.")


@dataclass(frozen=True, slots=True)
class JobRef:
    """Which job a signal is about. It holds no arguments, so it is safe to log."""

    id: str
    name: str
    queue: str
    attempt: int = 0


def emit(signal: Signal, app: Flask, **details: Any) -> None:
    """Send a signal so that a broken receiver harms neither the job nor the other receivers."""
    for receiver in signal.receivers_for(app):
        try:
            app.ensure_sync(receiver)(app, **details)
        except Exception:
            logging.getLogger(__name__).exception("The signal receiver %r raised.", receiver)
