"""Background jobs and events for Flask."""

from . import errors, middleware, signals
from .events import Event, Listener, QueuedListener
from .extension import Queueing
from .flows import Batch, Chain
from .functions import job
from .handle import Handle
from .idempotency import once
from .info import BatchInfo, JobInfo
from .jobs import Job, current_job
from .pruning import PruneFailed, PruneOnceKeys

__all__ = [
    "Batch",
    "BatchInfo",
    "Chain",
    "Event",
    "Handle",
    "Job",
    "JobInfo",
    "Listener",
    "PruneFailed",
    "PruneOnceKeys",
    "QueuedListener",
    "Queueing",
    "current_job",
    "errors",
    "job",
    "middleware",
    "once",
    "signals",
]
