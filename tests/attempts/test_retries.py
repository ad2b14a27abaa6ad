"""The retry decision, with no store and no app."""

import pytest
from msgspec import Raw

from flask_queueing.attempts.context import Stage
from flask_queueing.attempts.retries import Facts, WorkerWentSilent, decide_retry
from flask_queueing.errors import MissingModel, StoreUnavailable, UnknownJob
from flask_queueing.format.failures import Failure
from flask_queueing.format.outcomes import Failed, HookRaised, NotUnderstood, Postponed, Retry
from flask_queueing.format.payload import FORMAT, Hook, Payload
from flask_queueing.format.status import JobStatus
from flask_queueing.jobs.interrupts import Fail, Release
from flask_queueing.jobs.options import NO_OPTIONS, Defaults

NOW = 1000
HOOK = Hook("1", 1, Failure("OSError", ""))


def decide(raised, stage=Stage.HANDLING, status=None, **payload):
    facts = Facts(
        payload=Payload(FORMAT, "app:Job", Raw(b"{}"), **payload),
        status=status or JobStatus(),
        options=NO_OPTIONS,
        has_failed_hook=False,
        stage=stage,
        defaults=Defaults(tries=3),
        deploy_grace=300,
        runs_in_caller=False,
        shares_process=False,
        now=NOW,
        jitter=1,
    )
    return decide_retry(raised, facts)


@pytest.mark.parametrize(
    ("raised", "facts", "expected"),
    [
        (OSError(), {}, Retry),
        (OSError(), {"status": JobStatus(attempts=2)}, Failed),
        (Fail(OSError()), {}, Failed),
        (Release(5), {"status": JobStatus(attempts=2)}, Failed),
        (StoreUnavailable(), {"stage": Stage.MIDDLEWARE}, Postponed),
        (StoreUnavailable(), {}, Retry),
        (MissingModel(), {"stage": Stage.LOADING}, Failed),
        (UnknownJob(), {"stage": Stage.LOADING}, NotUnderstood),
        (UnknownJob(), {"stage": Stage.LOADING, "status": JobStatus(unknown_since=1)}, Failed),
        (OSError(), {"retry_for": 60, "status": JobStatus(attempts=2)}, Retry),
        (OSError(), {"retry_for": 60, "retry_until": NOW + 4}, Failed),
        (OSError(), {"hook": HOOK}, HookRaised),
        (WorkerWentSilent("a"), {"hook": HOOK}, Retry),
    ],
)
def test_what_an_error_means(raised, facts, expected):
    assert type(decide(raised, **facts)) is expected


def test_the_wait_depends_on_why_the_attempt_ended():
    second = JobStatus(attempts=1)
    raised = [OSError(), Release(7), WorkerWentSilent("a")]
    assert [decide(each, status=second).delay for each in raised] == [10, 7, 0]
