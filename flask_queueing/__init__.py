"""Background jobs and events for Flask."""

from . import errors, middleware, signals
from .admin.pruning import PruneFailed, PruneOnceKeys
from .dispatch.idempotency import once
from .dispatch.saved_schedules import SavedSchedule
from .extension import Queueing
from .jobs.base import Job, current_job
from .jobs.events import Event, Listener, QueuedListener
from .jobs.flows import Batch, Chain
from .jobs.functions import job
from .jobs.handle import Handle
from .jobs.info import BatchInfo, ChainInfo, JobInfo, StepInfo
from .steps.api import step
from .support.conversions import register_type

__all__ = [
    "Batch",
    "BatchInfo",
    "Chain",
    "ChainInfo",
    "Event",
    "Handle",
    "Job",
    "JobInfo",
    "Listener",
    "PruneFailed",
    "PruneOnceKeys",
    "QueuedListener",
    "Queueing",
    "SavedSchedule",
    "StepInfo",
    "current_job",
    "errors",
    "job",
    "middleware",
    "once",
    "register_type",
    "signals",
    "step",
]
