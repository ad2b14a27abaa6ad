"""A timeout or a cancel interrupts its own job, and harms no other."""

import pytest

from tests.support import STORES, is_alive, wait_for
from tests.worker import jobs, overdue

INTERRUPTED = "JobTimedOut: The job was interrupted at its timeout of "


@pytest.fixture(scope="module")
def warm(lasting_lab):
    with lasting_lab("sqlite") as lab:
        lab.work()
        yield lab


def assert_interrupted(lab, job, place):
    info = job.wait_until("failed")
    assert job.wait_for("failed").error == "JobTimedOut"
    assert info.error.startswith(INTERRUPTED) and f"in {place}\n" in info.traceback
    assert job.wait_for("finally").pid == lab.dispatch(jobs.Quick()).wait_for("end").pid
    wait_for(lambda: job.rows)
    assert job.rows == ["failed"]


@pytest.mark.parametrize("way", ["sleep", "compute", "read", "swallow"])
def test_a_job_is_interrupted_commits_nothing_and_keeps_its_process(warm, way):
    assert_interrupted(warm, warm.dispatch(overdue.Locked(way)), way)


@pytest.mark.parametrize("blocks", [False, True])
def test_so_is_an_async_one(warm, blocks):
    assert_interrupted(warm, warm.dispatch(overdue.Awaiting(blocks)), "wait")


@pytest.mark.stores(*(name for name in STORES if name != "redis"))
def test_a_query_is_cancelled(lab):
    lab.work()
    assert_interrupted(lab, lab.dispatch(overdue.Overdue("query")), "query")


def test_a_cancel_lets_finally_run(warm):
    job = warm.dispatch(overdue.Endless("sleep"))
    job.wait_for("start")
    other = warm.dispatch(jobs.Quick())
    assert job.info.cancel()
    job.wait_until("cancelled")
    assert (job.rows, job.notes("failed")) == ([], [])
    assert job.wait_for("finally").pid == other.wait_for("start").pid


def test_an_interruption_waits_for_the_end_of_a_commit(warm):
    job = warm.dispatch(overdue.SlowCommit())
    job.wait_for("end")
    assert (len(job.notes("lingered")), job.rows, len(job.attempts)) == (1, ["once"], 2)


def test_the_programs_of_an_interrupted_job_do_not_outlive_it(warm):
    job = warm.dispatch(overdue.Overdue("leave_a_program"))
    job.wait_for("finally")
    wait_for(lambda: not is_alive(job.wait_for("spawned").program))


@pytest.mark.stores("sqlite")
def test_greenlets_are_interrupted_one_by_one(lab):
    patching = "from gevent import monkey; monkey.patch_all()"
    (lab.folder / "green.py").write_text(f"{patching}\nfrom tests.worker.app import create_app")
    lab.cli.cwd = lab.folder
    lab.cli.work("--threads", "4", env={"FLASK_APP": "green"}).wait_for_output("is listening")
    neighbour = lab.dispatch(jobs.Fragile())
    for way in ("sleep", "read", "compute"):
        assert_interrupted(lab, lab.dispatch(overdue.Overdue(way)), way)
    neighbour.finish()
    assert neighbour.attempts == [1]


@pytest.mark.stores("sqlite")
def test_a_hung_thread_makes_no_other_job_run_twice(lab):
    lab.work("--threads", "100")
    lab.dispatch_many(jobs.Fragile() for _ in range(97))
    wait_for(lambda: len(lab.diary("start")) == 97)
    neighbours = [lab.watch(note.subject) for note in lab.diary("start")]

    woken = lab.dispatch(overdue.HungCall())
    old = woken.wait_for("start").pid
    # The store is writable again only once the overdue job has been rolled back.
    hung = lab.dispatch(overdue.HungCall(writes=False))
    wait_for(lambda: lab.dispatch(jobs.Quick()).wait_for("end").pid != old)
    assert (woken.attempts, hung.attempts) == ([1], [1])

    woken.let_go()
    assert woken.wait_for("end").attempt == 2 and woken.rows == []
    assert is_alive(old) and hung.attempts == [1]
    for job in neighbours:
        job.let_go()
    assert hung.wait_for("end").attempt == 2 and not is_alive(old)
    lab.wait_until_idle()
    starts = [note.subject for note in lab.diary("start")]
    assert all(starts.count(job.id) == 1 and job.state == "done" for job in neighbours)
    assert hung.rows == []


@pytest.mark.stores("sqlite")
def test_a_job_that_has_to_be_killed_still_shows_where_it_was(lab):
    lab.work("--threads", "2")
    info = lab.dispatch(overdue.Overdue("read")).wait_until("failed")
    assert "was killed" in info.error and "near.recv(1)" in info.traceback
