"""`flask queue work` and the jobs that a team's older code enqueues with RQ itself."""

import os

import pytest
from rq import Callback, Queue, Retry
from rq.serializers import JSONSerializer

from tests.support import wait_for
from tests.worker import jobs


@pytest.fixture(scope="module")
def lab(lasting_lab):
    with lasting_lab("redis") as lab:
        lab.crew(1)
        yield lab


@pytest.fixture
def queue(lab):
    return Queue(connection=lab.driver.link.redis, serializer=JSONSerializer)


def test_a_function_of_the_app_runs_in_an_app_context_and_releases_its_dependents(lab, queue):
    first = queue.enqueue(jobs.add, 1, right=2)
    second = queue.enqueue(jobs.add, 3, 4, depends_on=first)
    wait_for(lambda: second.is_finished)
    assert (first.return_value(), second.return_value()) == (3, 7)
    assert lab.count("running") == 0


def test_rq_retries_and_fails_its_own_jobs(lab, queue):
    job = queue.enqueue(jobs.divide, 1234567, 0, retry=Retry(max=1))
    info = lab.watch(job.id).wait_until("failed")
    assert len(lab.watch("divide").notes("start")) == 2
    assert info.error == "ZeroDivisionError: division by zero"
    assert job.id in queue.failed_job_registry

    (worker,) = lab.crew(1)
    worker.wait_for_output("ZeroDivisionError", times=2)
    logged = [record for record in lab.diary("log") if job.id in record.text]
    assert [record.subject for record in logged] == ["ZeroDivisionError"] * 2
    assert "1234567" not in f"{logged} {worker.output}"


def test_rq_times_out_its_own_jobs(lab, queue):
    job = queue.enqueue(jobs.linger, "never", job_timeout=1)
    assert "JobTimeoutException" in lab.watch(job.id).wait_until("failed").error


def test_a_job_whose_process_dies_is_retried_as_it_asked(lab, queue):
    job, gate = queue.enqueue(jobs.linger, "gate", retry=Retry(max=1)), lab.watch("gate")
    pid = gate.wait_for("start").pid
    assert queue.started_job_registry.get_job_ids() == [job.id]
    os.kill(pid, 9)
    assert lab.watch(job.id).wait_until("delayed").run_now()
    gate.let_go()
    wait_for(lambda: job.is_finished)
    assert lab.count("running") == 0


@pytest.mark.parametrize(
    ("function", "callback"),
    [
        ("os.mkdir", None),
        ("tests.worker.jobs.os.mkdir", None),
        ("tests.worker.jobs.Insert", None),
        ("tests.worker.jobs.add", "os.mkdir"),
    ],
)
def test_nothing_but_the_apps_own_functions_is_called(lab, queue, tmp_path, function, callback):
    on_failure = callback and Callback(callback)
    job = queue.enqueue(function, str(tmp_path / "made"), on_failure=on_failure)
    error = lab.watch(job.id).wait_until("failed").error
    assert f"{callback or function} is not a function of this app" in error
    assert not (tmp_path / "made").exists()


class Folder:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickled_job_goes_unloaded_and_intact_to_the_failed_registry(lab, tmp_path):
    redis, folder = lab.driver.link.redis, Folder(tmp_path / "made")
    pickling = Queue(connection=redis)
    job = pickling.enqueue(jobs.add, folder, 1, meta={"folder": folder})

    assert "never loads a pickle" in lab.watch(job.id).wait_until("failed").error
    assert job.id in pickling.failed_job_registry.get_job_ids()
    assert redis.hmget(job.key, "data", "meta") == [job.to_dict()[key] for key in ("data", "meta")]
    assert job.id in lab.command("failed", "--json").stdout
    assert not (tmp_path / "made").exists()
