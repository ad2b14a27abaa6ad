"""Our workers in RQ's registry, and what RQ's own workers have left there."""

import sys
from datetime import UTC, datetime
from typing import TypeVar

from rq import SimpleWorker, worker_registration
from rq.job import Job
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.utils import utcformat
from rq.version import VERSION

from ...format.failures import Failure
from ...format.presence import WorkerInfo
from .layout import PREFIX, queue_names
from .link import Link

_QUEUES_SHOWN = 100  # About so many queues show a worker that serves them all.


class RqWorker(SimpleWorker):
    """RQ's worker, on our connections."""

    @property
    def connection_timeout(self) -> int:
        """RQ raises the whole pool's timeout to this, for a blocking pop that we never send."""
        return 0


W = TypeVar("W", bound=RqWorker)


def as_rq_worker(link: Link, name: str, queues: list[str], kind: type[W]) -> W:
    return kind(
        queues,
        name,
        connection=link.redis,
        serializer=JSONSerializer,
        prepare_for_work=False,
        log_job_description=False,  # It holds the arguments.
    )


def announce(link: Link, info: WorkerInfo, ttl: float) -> None:
    (_, listed), shown_before = link.each(
        [("SSCAN", f"{PREFIX}queues", 0, "COUNT", _QUEUES_SHOWN), _ask_for_queues_of(info.id)]
    )
    queues = _queues_to_show(info, queue_names(listed))
    worker = as_rq_worker(link, info.id, [], RqWorker)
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
    with link.client() as redis, redis.pipeline() as pipeline:
        pipeline.hset(worker.key, mapping=fields)
        pipeline.pexpire(worker.key, int(ttl * 1000))
        if (before := _split(shown_before)) != queues:
            worker_registration.unregister(as_rq_worker(link, info.id, before, RqWorker), pipeline)
            worker_registration.register(as_rq_worker(link, info.id, queues, RqWorker), pipeline)
        pipeline.execute()


def retire(link: Link, worker_id: str, queues: list[str]) -> None:
    (shown,) = link.each([_ask_for_queues_of(worker_id)])
    # A dead worker's hash has expired, and then it may be listed under any queue.
    worker = as_rq_worker(link, worker_id, _split(shown) or queues, RqWorker)
    with link.client() as redis:
        worker_registration.unregister(worker)
        redis.delete(worker.key)


def _queues_to_show(info: WorkerInfo, listed: list[str]) -> list[str]:
    """A worker takes its `--queue` in any case, and RQ's tools need the case that is in use."""
    served = [name for name in listed if info.serves(name)]
    found = {name.lower() for name in served}
    return served + [name for name in info.queues if name.lower() not in found] or ["default"]


def _ask_for_queues_of(worker_id: str) -> tuple[str, ...]:
    return "HGET", RqWorker.redis_worker_namespace_prefix + worker_id, "queues"


def _split(names: bytes | None) -> list[str]:
    return names.decode().split(",") if names else []


def registered(link: Link) -> list[WorkerInfo]:
    with link.client() as redis:
        workers = RqWorker.all(connection=redis, serializer=JSONSerializer)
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
