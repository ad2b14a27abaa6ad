"""Children that cannot start, that crash with several jobs, and that outlast a restart."""

import signal

import pytest

from flask_queueing.worker.starts import Starts
from tests.support import is_alive, wait_for
from tests.worker import jobs, untidy

pytestmark = pytest.mark.stores("sqlite")


def deploy(lab, word):
    (lab.folder / "on-disk").write_text(word)


def kill_the_child(worker):
    (child,) = worker.descendants()
    child.kill()


def test_a_worker_whose_children_cannot_start_says_so_and_recovers(lab):
    worker = lab.work()
    assert lab.command("health").exit_code == 0
    deploy(lab, "broken")
    kill_the_child(worker)
    job = lab.dispatch(jobs.Quick())

    worker.wait_for_output("exited with code 3 while it loaded the app. Trying again in 1 s.")
    wait_for(lambda: "exited with code 3" in lab.command("health").stderr)
    assert "takes no jobs. A worker process exited" in lab.command("doctor").output
    assert "no worker serves it" in lab.command("status").output

    deploy(lab, "mended")
    job.wait_for("end")
    wait_for(lambda: lab.command("health").exit_code == 0)

    deploy(lab, "upgraded")
    kill_the_child(worker)
    assert worker.wait() == 0
    assert "Stopped: another version of Flask-Queueing" in worker.stdout


def test_a_hung_first_child_is_not_healthy_is_replaced_and_dies_with_its_supervisor(make_lab):
    lab = make_lab(QUEUE_RETRY_AFTER=1)
    deploy(lab, "hanging")
    worker = lab.cli.work()
    wait_for(lambda: "It is starting" in lab.command("health").stderr)

    first, second = wait_for(lambda: len(notes := lab.diary("misbehaving")) == 2 and notes, 120)
    assert "had not loaded the app after" in worker.output and not is_alive(first.pid)
    worker.stop(signal.SIGKILL)
    wait_for(lambda: not is_alive(second.pid))


def test_starts_back_off_and_end():
    starts = Starts(lease=10, processes=1)
    starts.succeeded()
    for _ in range(5):
        starts.failed("broke", born=float("inf"), may_give_up=True)
        assert not (starts.may_try or starts.fatal_problem)
    starts.failed("broke", born=float("inf"), may_give_up=True)
    assert "6 starts in a row" in starts.fatal_problem


def test_a_crash_among_threads_costs_only_the_guilty_job_a_try(lab):
    lab.work("--threads", "3")
    innocent, guilty = lab.dispatch(jobs.Fragile()), lab.dispatch(jobs.CrashingOnCue())
    assert innocent.wait_for("start").pid == guilty.wait_for("start").pid
    guilty.let_go()

    assert guilty.wait_for("failed").error == "WorkerLost"
    alone = innocent.wait_for("start", times=2).pid
    assert lab.dispatch(jobs.Quick()).wait_for("end").pid != alone
    assert innocent.finish().result == 1
    assert guilty.attempts == innocent.attempts == [1, 1]


@pytest.mark.parametrize("flag", ["--processes", "--threads"])
def test_new_children_serve_the_queue_while_a_restart_waits_for_a_long_job(lab, flag):
    worker = lab.work(flag, "2")
    long = lab.dispatch(jobs.Held())
    long.wait_for("start")
    old = {child.pid for child in worker.descendants()}
    lab.command("restart")
    wait_for(lambda: {child.pid for child in worker.descendants()} - old)

    assert lab.dispatch(jobs.Quick()).wait_for("end").pid not in old
    if flag == "--threads":
        worker.send_signal(signal.SIGTERM)
        worker.wait_for_output("Finishing the current job")
        late = lab.dispatch(jobs.Quick())
        wait_for(lambda: lab.command("health").exit_code == 1)
        assert late.state == "queued"
    long.finish()
    assert (worker.wait(), long.attempts) == (0, [1])


def test_a_new_child_follows_the_link_to_the_current_release(lab):
    for name in ("first", "second"):
        (lab.folder / name).mkdir()
    (current := lab.folder / "current").symlink_to("first")
    lab.cli.cwd = current
    worker = lab.cli.work(env={"PWD": current})
    worker.wait_for_output("is listening")
    current.unlink()
    current.symlink_to("second")
    kill_the_child(worker)
    assert lab.dispatch(untidy.Looking()).wait_for("saw").state["folder"].endswith("second')")


STUCK = """
import sqlite3
from flask_queueing import signals
from flask_queueing.worker import stopping
from tests.worker.app import create_app

stopping._EXIT_WITHIN = 1

@signals.worker_started.connect
def hang_in_c(app, worker):
    holder, waiter = (sqlite3.connect("other.sqlite", timeout=600) for _ in range(2))
    holder.execute("BEGIN IMMEDIATE")
    waiter.execute("BEGIN IMMEDIATE")
"""


def test_a_stuck_worker_says_so_and_two_signals_end_it(make_lab):
    lab = make_lab(QUEUE_RETRY_AFTER=1)
    (lab.folder / "stuck.py").write_text(STUCK)
    lab.cli.cwd = lab.folder
    worker = lab.cli.work(env={"FLASK_APP": "stuck"})
    wait_for(lambda: "unable to claim or settle" in lab.command("doctor").output)
    assert lab.command("health").exit_code == 1

    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    assert worker.wait() == 1 and "hang_in_c" in worker.stderr
    wait_for(lambda: not worker.descendants())
