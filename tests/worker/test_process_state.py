"""What one job does to its process is not the next job's problem."""

import os
import signal

import pytest

from flask_queueing.worker.process_state import ProcessState
from flask_queueing.worker.resets import Resets
from tests.support import is_alive, wait_for
from tests.worker import jobs, untidy


@pytest.fixture(scope="module")
def lab(lasting_lab):
    with lasting_lab("sqlite") as lab:
        yield lab


def look(lab):
    lab.crew(1)
    return lab.dispatch(untidy.Looking()).wait_for("saw")


def test_each_job_starts_in_the_same_state(lab):
    before = look(lab)
    lab.dispatch(untidy.Untidy()).wait_for("end")
    after = look(lab)
    assert (after.pid, after.state, after.set) == (before.pid, before.state, before.set)


def test_what_a_service_or_an_import_sets_up_lasts(lab):
    lab.dispatch(untidy.SettingUp())
    assert look(lab).set == ["SET_BY_IMPORT", "SET_BY_SERVICE"]


@pytest.mark.parametrize("trick", ["terminate", "fork_without_channels"])
def test_a_forked_copy_is_an_ordinary_process(lab, trick):
    lab.crew(1)
    lab.dispatch(jobs.Unruly(trick)).wait_for("end")


@pytest.mark.parametrize(
    ("trick", "report"),
    [("garble", "lost track of one of its processes"), ("break_a_thread", "timer has broken")],
)
def test_a_thread_that_breaks_is_reported_and_its_child_replaced(lab, trick, report):
    (worker,) = lab.crew(1)
    job = lab.dispatch(jobs.Unruly(trick))
    assert job.wait_for("failed").error == "WorkerLost"
    assert report in worker.output and worker.running
    assert not is_alive(job.wait_for("start").pid)


def test_a_crash_ends_a_program_in_a_session_of_its_own(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.CrashingOnCue())
    (program,) = job.wait_for("spawned").pids
    job.let_go()
    wait_for(lambda: not is_alive(program))


@pytest.fixture
def umask():
    os.umask(usual := os.umask(0))
    yield usual
    os.umask(usual)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_tiny_job_is_cleaned_up_after_before_another_class_and_always_once_caught(
    umask, is_shared
):
    resets = Resets(ProcessState(), is_shared=is_shared, on_main_thread=True)

    def run_tiny(leaves_something):
        resets.begin_job("tiny")
        if leaves_something:
            os.umask(0o777)
        resets.end_job("tiny", 0)

    run_tiny(leaves_something=False)
    run_tiny(leaves_something=True)
    resets.begin_job("other")
    assert os.umask(umask) == umask

    run_tiny(leaves_something=True)
    assert os.umask(umask) == umask


def test_a_job_on_a_thread_keeps_its_settings_until_the_last_one_ends(umask):
    state, handler = ProcessState(), signal.getsignal(signal.SIGUSR2)
    state.begin_shared_job()
    state.begin_shared_job()
    os.umask(0o777)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    state.end_shared_job(on_main_thread=True)
    assert (os.umask(0o777), signal.getsignal(signal.SIGUSR2)) == (0o777, handler)
    state.end_shared_job(on_main_thread=False)
    assert os.umask(umask) == umask
