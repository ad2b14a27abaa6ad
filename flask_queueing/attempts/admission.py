"""The reasons why a claimed job may not run after all. Each check raises what ends its attempt."""

from ..drivers.base import Driver
from ..errors import DeadlinePassed, JobExpired
from ..format.failures import describe, rebuild
from ..format.outcomes import Cancelled, Skipped
from ..format.payload import Payload
from ..format.plans import BATCH, BatchRecord
from ..format.status import JobStatus
from ..format.stored import StoredJob
from ..jobs.interrupts import Fail, Stop
from ..jobs.options import Options
from ..rules.flows import is_in_halted_batch
from ..rules.gathering import GATHER, Gathering, gathering_of
from ..rules.unique import is_superseded, may_wait_longer
from .claim_cache import ClaimCache
from .retries import has_expired, is_past_deadline


def stop_if_called_off(
    driver: Driver, cache: ClaimCache, job: StoredJob, payload: Payload, status: JobStatus
) -> None:
    """The job may have been cancelled, or the batch or the `step.gather` that it belongs to."""

    def read_batch(batch_id: str) -> BatchRecord | None:
        if batch_id not in cache.batches:
            cache.batches[batch_id] = driver.get(BATCH + batch_id, BatchRecord)
        return cache.batches[batch_id]

    def is_awaited(key: str) -> bool:
        if key not in cache.gatherings:
            cache.gatherings[key] = driver.get(key, Gathering) is not None
        return cache.gatherings[key]

    if job.id in cache.cancelled:
        raise Stop(Cancelled())
    # After `rq requeue`, the failure that halts the batch is this job's own.
    may_be_halted = payload.batch and not job.read_status().failed
    if may_be_halted and is_in_halted_batch(payload, read_batch, revived=status.revived):
        raise Stop(Cancelled())
    is_gathered = payload.parent.startswith(GATHER) and not status.revived
    if is_gathered and not is_awaited(gathering_of(payload.parent)):
        raise Stop(Cancelled())


def stop_if_too_late(
    driver: Driver, job_id: str, payload: Payload, status: JobStatus, options: Options
) -> None:
    """Its last attempt may have been killed, its time may be up, or a later job has replaced it."""
    if status.killed_by:
        raise rebuild(status.killed_by)
    if payload.extras and has_expired(payload.extras, status, driver.clock()):
        raise Stop(Cancelled(describe(JobExpired("The job expired before it could start."))))
    has_deadline = payload.retry_for is not None and (status.attempts or not status.has_log)
    if has_deadline and is_past_deadline(payload, status, driver.clock()):
        raise Fail(DeadlinePassed("The job's retry_until passed before this attempt."))
    may_be_superseded = payload.debounce and not (status.revived or status.has_log)
    if may_be_superseded and _gives_way_to_a_later_job(driver, job_id, payload, options):
        raise Stop(Skipped())


def _gives_way_to_a_later_job(
    driver: Driver, job_id: str, payload: Payload, options: Options
) -> bool:
    is_late = is_superseded(driver, job_id, payload)
    if not (limit := options.max_debounce):
        return is_late
    return driver.transact(
        lambda tx: may_wait_longer(tx, job_id, payload, limit, is_superseded=is_late)
    )
