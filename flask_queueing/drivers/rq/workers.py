"""Our workers in RQ's registry, and what RQ's own workers have left there."""

import sys
from datetime import UTC, datetime
from typing import TypeVar

from rq import SimpleWorker, Worker, worker_registration
from rq.job import Job
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.utils import utcformat
from rq.version import VERSION

from ...format.failures import Failure
from ...format.presence import WorkerInfo
from .link import Link

W = TypeVar("W", bound=SimpleWorker)


def as_rq_worker(link: Link, name: str, queues: list[str], kind: type[W]) -> W:
    return kind(
        queues,
        name,
        connection=link.redis,
        serializer=JSONSerializer,
        prepare_for_work=False,
        log_job_description=False,  # It holds the arguments.
    )


def announce(link: Link, info: WorkerInfo, known: list[str], ttl: float) -> None:
    queues = [name for name in known if info.serves(name)] or info.queues or ["default"]
    worker = as_rq_worker(link, info.id, queues, SimpleWorker)
    fields = {
        "birth": utcformat(datetime.fromtimestamp(info.started, UTC)),
        "last_heartbeat": utcformat(datetime.fromtimestamp(info.seen, UTC)),
        "queues": ",".join(queues),
        "hostname": info.host,
        "pid": info.pid,
        "state": "busy" if info.jobs else "idle",
        "successful_job_count": info.done,
        "failed_job_count": info.failed,
        "version": VERSION,
        "python_version": sys.version,
    }
    with link.client() as redis, redis.pipeline(transaction=False) as pipeline:
        pipeline.hset(worker.key, mapping=fields)
        pipeline.pexpire(worker.key, int(ttl * 1000))
        worker_registration.register(worker, pipeline)
        pipeline.execute()


def retire(link: Link, worker_id: str, queues: list[str]) -> None:
    worker = as_rq_worker(link, worker_id, queues, SimpleWorker)
    with link.client() as redis:
        worker_registration.unregister(worker)
        redis.delete(worker.key)


def registered(link: Link) -> list[WorkerInfo]:
    with link.client() as redis:
        workers = Worker.all(connection=redis, serializer=JSONSerializer)
    return [
        WorkerInfo(
            id=worker.name,
            host=worker.hostname or "",
            pid=worker.pid or 0,
            queues=worker.queue_names(),
            started=worker.birth_date.timestamp(),
            seen=worker.last_heartbeat.timestamp(),
            done=worker.successful_job_count,
            failed=worker.failed_job_count,
            stock=True,
        )
        for worker in workers
        if worker.birth_date and worker.last_heartbeat
    ]


def last_failure(link: Link, job_id: str) -> Failure | None:
    """The traceback of a job that RQ itself has failed."""
    with link.client() as redis:
        result = Result.fetch_latest(Job(job_id, connection=redis, serializer=JSONSerializer))
    if result is None or not result.exc_string:
        return None
    kind, _, message = result.exc_string.strip().rpartition("\n")[2].partition(": ")
    return Failure(kind, message, result.exc_string)
