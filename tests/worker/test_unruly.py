"""No job, payload or hook can stop a worker. One worker lives through all of these."""

import signal

import psutil
import pytest

from tests.support import wait_for
from tests.worker import jobs


@pytest.fixture(scope="module")
def lab(lasting_lab):
    # With a lease this long, nothing here can be owed to a rescue.
    with lasting_lab("sqlite", QUEUE_RETRY_AFTER=3600) as lab:
        yield lab


@pytest.fixture(autouse=True)
def worker(lab):
    (worker,) = lab.crew(1)
    yield worker
    lab.wait_until_idle()
    assert lab.worker_of(lab.dispatch(jobs.Quick()).wait_for("end")) is worker


@pytest.mark.parametrize(
    ("trick", "error"),
    [
        ("exit", "SystemExit: 3"),
        ("interrupt", "KeyboardInterrupt"),
        ("recurse", "RecursionError"),
        ("shout", "ValueError"),
        ("mumble", "Mumble"),
        ("miscount", "ValueError"),
    ],
)
def test_whatever_a_job_raises_is_a_readable_failure(lab, worker, trick, error):
    job = lab.dispatch(jobs.Unruly(trick))
    assert job.wait_until("failed").error.startswith(error)
    worker.wait_for_output(job.id)
    (line,) = [line for line in worker.stdout.split("\n") if job.id in line]
    assert line.isprintable() and len(line) < 400


@pytest.mark.parametrize("trick", ["read_input", "fork"])
def test_a_job_may_treat_the_process_as_its_own(lab, trick):
    job = lab.dispatch(jobs.Unruly(trick))
    job.wait_for("end")
    lab.wait_until_idle()
    assert (job.state, job.attempts) == ("done", [1])


def test_a_crash_uses_up_a_try_without_waiting_for_the_lease(lab):
    job = lab.dispatch(jobs.Crashing())
    assert job.wait_for("failed").error == "WorkerLost"
    assert job.attempts == [1, 2]
    assert "was ended by signal 9" in job.info.error


@pytest.mark.parametrize("crash", [False, True])
def test_a_hook_that_breaks_runs_once_and_leaves_the_failure_as_it_was(lab, crash):
    job = lab.dispatch(jobs.BadHook(crash=crash))
    job.wait_for("failed")
    lab.wait_until_idle()
    assert len(job.notes("failed")) == 1
    assert job.info.error == "ValueError: out of paper"


def test_a_child_that_hangs_between_jobs_is_replaced_at_no_cost_in_tries(lab):
    first = lab.dispatch(jobs.Quick())
    child = first.wait_for("end").pid
    first.wait_until("done")
    psutil.Process(child).send_signal(signal.SIGSTOP)

    start = lab.dispatch(jobs.Writer()).wait_for("start")
    assert start.attempt == 1 and start.pid != child


def test_a_child_is_warm_for_twenty_jobs(lab):
    pids = {lab.dispatch(jobs.Quick()).wait_for("end").pid for _ in range(20)}
    assert len(pids) == 1
    assert [note.pid for note in lab.diary("load")].count(*pids) == 1


def test_failures_reach_logging_with_their_exception_and_without_arguments(lab, worker):
    job = lab.dispatch(jobs.Doomed(secret="hunter2"))
    job.wait_for("failed")
    wait_for(lambda: worker.stdout.count(job.id) == 2)

    records = [record for record in lab.diary("log") if job.id in record.text]
    assert [(r.level, r.subject) for r in records] == [
        ("WARNING", "ValueError"),
        ("ERROR", "ValueError"),
    ]
    assert "hunter2" not in f"{records} {worker.output}"
