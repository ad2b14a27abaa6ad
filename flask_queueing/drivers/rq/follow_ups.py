"""What RQ does when a job moves, for the jobs that our scripts have moved.

A script that moves a job with one of RQ's own options notes its id in the same step. Here RQ's code
then applies the rate limit, queues the dependents, or lets the failure expire. The note goes only
afterwards, so if this process dies, the next poll of any other does the same.
"""

import logging
from contextlib import suppress
from typing import Any

from redis import WatchError
from rq import Queue
from rq.exceptions import NoSuchJobError
from rq.job import Job, JobStatus
from rq.rate_limit import RateLimitRegistry
from rq.serializers import JSONSerializer

from ...errors import StoreUnavailable
from .layout import PREFIX
from .link import Link
from .refusals import RedisRefused

log = logging.getLogger("flask_queueing")

_NOTES = f"{PREFIX}fq:follow-ups"
_AT_ONCE = 100


def run(link: Link) -> bool:
    """Follow up some of the noted jobs. True if any is dealt with. A later poll does the rest."""
    try:
        (noted,) = link.each([("ZRANGE", _NOTES, 0, _AT_ONCE - 1)])
        dealt_with = [_follow_up_or_drop(link, job_id.decode()) for job_id in noted]
        free_rate_limits(link)
    except StoreUnavailable as error:
        log.debug("%s", error)
        return False
    except RedisRefused as error:  # The change that led here is stored, so this must not raise.
        log.error("%s", error)
        return False
    return any(dealt_with)


def free_rate_limits(link: Link) -> None:
    """Give the slots of jobs that have ended, been delayed or been deleted to jobs that wait."""
    with link.client() as redis:
        for limit in RateLimitRegistry.all(redis):
            limit.cleanup()


def _follow_up_or_drop(link: Link, job_id: str) -> bool:
    try:
        with link.client() as redis:
            # When RQ's code queues the job, that is a change too, and it takes a second look.
            return _follow_up(redis, job_id) or _follow_up(redis, job_id)
    except StoreUnavailable:
        raise
    except Exception:  # One damaged job must not hold up the others.
        log.exception("RQ could not follow up job %s.", job_id)
        link.each([("ZREM", _NOTES, job_id)])
        return True


def _follow_up(redis: Any, job_id: str) -> bool:
    """False if the note stays, because the job has changed meanwhile or is still to be queued."""
    with suppress(WatchError), redis.pipeline() as pipeline:
        pipeline.watch(Job.key_for(job_id))
        pipeline.multi()
        with suppress(NoSuchJobError):
            job = Job.fetch(job_id, connection=redis, serializer=JSONSerializer)
            queue = Queue(job.origin, connection=redis, serializer=JSONSerializer)
            status = job.get_status(refresh=False)
            if status == JobStatus.READY_TO_ENQUEUE:
                queue.ready_job_registry.enqueue_jobs([job_id])
                return False
            if status == JobStatus.FAILED:
                _after_failure(job, queue, pipeline)
        pipeline.zrem(_NOTES, job_id)
        pipeline.execute()
        return True
    return False


def _after_failure(job: Job, queue: Queue, pipeline: Any) -> None:
    queue.enqueue_dependents(job)
    if job.failure_ttl is not None:
        queue.failed_job_registry.add(job, ttl=job.failure_ttl, pipeline=pipeline)
        if job.failure_ttl >= 0:
            pipeline.expire(f"{PREFIX}results:{job.id}", job.failure_ttl)
