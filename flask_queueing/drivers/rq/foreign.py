"""Jobs that plain RQ enqueued, run through RQ's own code."""

import inspect
import threading
from collections.abc import Collection

from rq import Queue
from rq.exceptions import DeserializationError
from rq.job import Job, JobStatus
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty
from rq.utils import import_attribute

from ...errors import UnreadableJob
from ...message import Failure, Stored
from ...naming import package_of
from ...presence import worker_of
from .layout import PREFIX, key_of
from .link import Link
from .workers import as_rq_worker

_CALLBACKS = ("success_callback_name", "failure_callback_name", "stopped_callback_name")


def perform(link: Link, stored: Stored, packages: Collection[str]) -> Failure | None:
    """RQ stores the result, the retry or the failure, and releases the job's dependents."""
    job = _fetch_if_safe(link, stored, packages)
    worker = as_rq_worker(link, worker_of(stored.token), [stored.queue])
    if threading.current_thread() is not threading.main_thread():
        worker.death_penalty_class = TimerDeathPenalty
    with link.client() as redis:
        queue = Queue(stored.queue, connection=redis, serializer=JSONSerializer)
        execution = worker.prepare_execution(job)
        # Our claim already stands for the job. RQ's entry would expire, and be failed by `rq info`.
        redis.zrem(key_of("running", stored.queue), execution.composite_key)
        succeeded = worker.perform_job(job, queue, execution)
        redis.zrem(key_of("running", stored.queue), f"{stored.id}:{stored.token}")
    if succeeded:
        return None
    retried = job.get_status(refresh=False) != JobStatus.FAILED
    return (None if retried else last_failure(link, stored.id)) or Failure("RQ", "the job raised")


def last_failure(link: Link, job_id: str) -> Failure | None:
    """The traceback of a job that RQ itself has failed."""
    with link.client() as redis:
        result = Result.fetch_latest(Job(job_id, connection=redis, serializer=JSONSerializer))
    if result is None or not result.exc_string:
        return None
    kind, _, message = result.exc_string.strip().rpartition("\n")[2].partition(": ")
    return Failure(kind, message, result.exc_string)


def _fetch_if_safe(link: Link, stored: Stored, packages: Collection[str]) -> Job:
    with link.client() as redis:
        callbacks = redis.hmget(f"{PREFIX}job:{stored.id}", _CALLBACKS)
        job = Job.fetch(stored.id, connection=redis, serializer=JSONSerializer)
    try:
        names = [job.func_name, *(name.decode() for name in callbacks if name)]
    except DeserializationError:
        raise UnreadableJob(
            "The job is not JSON, and a worker never loads a pickle. "
            "Enqueue it with serializer=JSONSerializer, or run it with `rq worker`."
        ) from None
    for name in names:
        if job.instance is not None or not _is_function_of(str(name), packages):
            raise UnreadableJob(f"{name} is not a function of this app, so it was not run.")
    return job


def _is_function_of(name: str, packages: Collection[str]) -> bool:
    if package_of(name) not in packages or "__" in name:
        return False
    try:
        function = import_attribute(name)
    except ValueError:
        return False
    # A dotted path can lead out of the app through any of its imports.
    return inspect.isfunction(function) and package_of(function.__module__) in packages
