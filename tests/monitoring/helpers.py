"""Metrics with known values, written by the recorder that a worker uses."""

import msgspec

from flask_queueing.drivers.base import Move
from flask_queueing.format.failures import Failure
from flask_queueing.format.outcomes import Done, Ending, Failed, Retry
from flask_queueing.format.payload import FORMAT, Payload
from flask_queueing.format.stored import StoredJob
from flask_queueing.monitoring.recorder import Recorder
from flask_queueing.rules.settling import settle
from flask_queueing.support.ids import new_id
from tests.support.site import Say


def record(driver, count=1, kind="done", *, job="app:Mail", queue="default", waited=0.1, ran=0.5):
    """Store `count` attempts that ended as `kind`, and return their ids."""
    now, recorder = driver.now(), Recorder()
    body = Payload(FORMAT, job, msgspec.Raw(b"{}"))
    failure = Failure("OSError", "It broke.")
    outcome = {"done": Done(), "retry": Retry(0, failure), "failed": Failed(failure)}[kind]
    jobs = [StoredJob(new_id(), queue, b"", b"", "", now - waited) for _ in range(count)]
    recorder.record([(each, body, Ending(outcome, now, ran)) for each in jobs], skew=0)
    recorder.flush(driver)
    return [each.id for each in jobs]


def work_and_record(site):
    """Like `site.work()`, with metrics."""
    recorder = Recorder()
    while claimed := site.claim(100):
        ended = [(job, site.attempt(job)) for job in claimed]
        settle(site.driver, ended)
        recorder.record([(job, job.read_payload(), outcome) for job, outcome in ended], skew=0)
    recorder.flush(site.driver)


def overdue(site, seconds, queue="default", job=None):
    """Queue a job that has been due for so long."""
    job_id = (job or Say()).dispatch(queue=queue, delay=3600).id
    site.driver.transact(
        lambda tx: tx.move(Move(tx.jobs([job_id])[job_id], "queued", None, -seconds))
    )
    return job_id
