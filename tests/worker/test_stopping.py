import signal
import time

import pytest

from tests.support import is_alive, wait_for
from tests.worker import jobs

pytestmark = pytest.mark.stores("sqlite")


def test_sigterm_finishes_the_current_job_and_leaves_the_next(lab):
    current, following = lab.dispatch(jobs.Held()), lab.dispatch(jobs.Quick())
    worker = lab.work()
    current.wait_for("start")
    # A service manager may signal every process of the service.
    for process in [worker, *worker.descendants()]:
        process.send_signal(signal.SIGTERM)
    worker.wait_for_output("Finishing the current job")
    current.let_go()

    assert worker.wait() == 0
    assert (current.state, current.attempts, following.state) == ("done", [1], "queued")
    assert (worker.descendants(), lab.admin.workers()) == ([], [])


def test_a_second_ctrl_c_stops_now_and_hands_the_job_back(lab):
    job, worker = lab.dispatch(jobs.Parent()), lab.work()
    spawned = job.wait_for("spawned")
    worker.interrupt()
    worker.wait_for_output("Signal again")
    assert all(map(is_alive, [spawned.pid, *spawned.pids]))
    worker.interrupt()

    assert worker.wait() == 0
    assert (job.state, job.info.attempts) == ("queued", 0)
    wait_for(lambda: not any(map(is_alive, [spawned.pid, *spawned.pids])))


def test_a_killed_supervisor_leaves_no_process_and_its_job_restarts_within_15_s(make_lab):
    lab = make_lab(QUEUE_RETRY_AFTER="")  # the default
    job = lab.dispatch(jobs.Parent())
    doomed = lab.work()
    spawned = job.wait_for("spawned")
    job.wait_for("stuck")
    lab.work()
    lab.dispatch(jobs.Quick()).wait_for("end")

    killed_at = time.time()
    doomed.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, [spawned.pid, *spawned.pids])))
    restart = job.wait_for("start", times=2)
    assert restart.attempt == 2
    assert restart.time - killed_at < 15
