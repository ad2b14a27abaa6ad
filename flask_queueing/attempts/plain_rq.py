"""Jobs that plain RQ enqueued, run through RQ's own code."""

import inspect
import logging
import threading
from collections.abc import Collection
from typing import Any

from rq.exceptions import DeserializationError
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty
from rq.utils import import_attribute

from ..drivers.base import Driver
from ..drivers.rq.driver import RqDriver
from ..drivers.rq.layout import PREFIX, key_of
from ..drivers.rq.link import Link
from ..drivers.rq.workers import RqWorker, as_rq_worker
from ..errors import StoreUnavailable, UnreadableJob
from ..format.failures import Failure, describe
from ..format.outcomes import Postponed
from ..format.stored import StoredJob
from ..format.tokens import worker_of
from ..jobs.interrupts import Wait
from ..support.naming import package_of

log = logging.getLogger("flask_queueing.jobs")

_CALLBACKS = ("success_callback_name", "failure_callback_name", "stopped_callback_name")


class _Performer(RqWorker):
    """An RQ worker that remembers the job's exception, and logs it without the arguments."""

    error: BaseException | None = None

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        """RQ's own log record would carry the job's arguments."""
        self.error = exc_info[1]
        log.error("%s %s raised.", job.func_name, job.id, exc_info=self.error)


def perform(driver: Driver, stored: StoredJob, packages: Collection[str]) -> Failure | None:
    """RQ stores the result, the retry or the failure, and releases the job's dependents."""
    if not isinstance(driver, RqDriver):
        raise UnreadableJob("The payload is damaged: only Redis holds plain RQ jobs.")
    link = driver.link
    worker = as_rq_worker(link, worker_of(stored.token), [stored.queue], _Performer)
    if threading.current_thread() is not threading.main_thread():
        worker.death_penalty_class = TimerDeathPenalty
    try:
        job = _fetch_if_safe(link, stored, packages)
        with link.client() as redis:
            # Our claim is its execution, so RQ drops the claim in the step that stores the ending.
            claim = Execution(stored.token, stored.id, redis)
            worker.perform_job(job, worker.queues[0], claim)
            unstored = redis.zscore(key_of("running", stored.queue), claim.composite_key)
    except StoreUnavailable:
        raise Wait(Postponed(0)) from None  # Unless RQ has stored its ending, it runs again.
    if unstored and worker.error:
        raise worker.error
    return describe(worker.error) if worker.error else None


def _fetch_if_safe(link: Link, stored: StoredJob, packages: Collection[str]) -> Job:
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
