"""`--tasks`: many async jobs on one event loop, none of which can harm another."""

import pytest

from flask_queueing.jobs.current import current_client
from flask_queueing.worker.pool import MOST_SHOWN
from tests.support import is_alive, wait_for
from tests.worker import async_jobs, jobs
from tests.worker.parts import Row, db


@pytest.fixture(scope="module")
def crowded(lasting_lab):
    with lasting_lab("sqlite", QUEUE_RETRY_AFTER=10) as lab:
        lab.work("--tasks", "2000")
        yield lab


@pytest.fixture
def shared(crowded):
    yield crowded
    print(crowded.transcript())
    crowded.wait_until_idle()


def dispatch_with_a_row(lab, text, make, times):
    with lab.app.app_context():
        db.session.add(row := Row(text=text))
        db.session.commit()
        current_client().dispatch_many(make(row) for _ in range(times))
        db.session.commit()


def loop_pid(lab):
    return lab.dispatch(async_jobs.Task()).wait_for("end").pid


def test_2000_jobs_that_have_queried_are_in_flight_at_once(shared):
    dispatch_with_a_row(shared, "all", lambda row: async_jobs.Together(row, 2000), 2000)
    wait_for(lambda: len(shared.rows("met ")) == 2000 or shared.count("failed"), timeout=120)
    assert len(set(shared.rows("met "))) == 2000
    shared.dispatch(async_jobs.Careful()).wait_for("end")


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_jobs_that_hold_a_lock_across_an_await_take_turns(lab):
    dispatch_with_a_row(lab, "count", async_jobs.Locking, 40)
    # Together they take longer than this, but standing in line for SQLite's lock does not count.
    timeout = "30" if "sqlite" not in lab.driver.address else "2"
    lab.cli.run("work", "--tasks", "100", "--timeout", timeout, "--stop-when-empty")
    assert (lab.rows("count"), lab.driver.counts()) == (["+" * 40], {})
    assert len(lab.diary("end")) == 40


def test_steps_hooks_functions_and_listeners_run_on_the_loop_and_plain_jobs_do_not(shared):
    stepping, breaking = map(shared.dispatch, [async_jobs.Stepping(), async_jobs.Breaking()])
    with shared.app.app_context():
        async_jobs.shout.dispatch("function")
        async_jobs.Rang("listener").dispatch()
    ends = [
        each.wait_for("end") for each in [stepping, *map(shared.watch, ["function", "listener"])]
    ]
    hook = breaking.wait_for("failed")

    assert (stepping.rows, hook.error) == (["0", "1", "2", "3"], "LookupError")
    assert {note.pid for note in ends} == {hook.pid}
    assert shared.dispatch(jobs.Quick()).wait_for("end").pid != hook.pid


def test_each_has_its_own_progress_and_cancellation(shared):
    shared.dispatch_many(async_jobs.Bystander() for _ in range(2 * MOST_SHOWN))
    first, second = (shared.dispatch(async_jobs.Held()) for _ in range(2))
    wait_for(lambda: all(job.info.progress_message == job.id for job in (first, second)))
    (worker,) = shared.admin.workers()
    assert len(worker.jobs) == MOST_SHOWN + 2

    assert first.info.cancel()
    first.wait_until("cancelled")
    second.finish()
    assert first.wait_for("finally").pid == second.wait_for("end").pid
    shared.admin.cancel(list(shared.driver.claimed()))


@pytest.mark.parametrize(("in_c", "how"), [(False, "interrupted"), (True, "killed")])
def test_a_job_that_blocks_the_loop_is_ended_and_costs_its_neighbours_no_try(shared, in_c, how):
    before, neighbour = loop_pid(shared), shared.dispatch(async_jobs.Brief())
    blocker = shared.dispatch(async_jobs.Blocking(in_c))
    assert f"{how} at its timeout" in blocker.wait_until("failed").error
    neighbour.finish()
    assert set(neighbour.attempts) == {1} and is_alive(before) != in_c


def test_a_job_that_ignores_its_interruption_is_killed_after_its_neighbours_end(shared):
    neighbour, stubborn = map(shared.dispatch, [async_jobs.Held(), async_jobs.Stubborn()])
    old = stubborn.wait_for("start").pid
    wait_for(lambda: loop_pid(shared) != old)
    assert stubborn.state == "running"
    neighbour.finish()
    assert stubborn.wait_for("failed").error == "JobTimedOut"
    assert neighbour.attempts == [1] and not is_alive(old)


def test_the_one_job_of_2000_that_crashes_is_found_in_a_few_rounds(shared):
    failed = shared.count("failed")
    shared.dispatch_many(async_jobs.Bystander() for _ in range(1999))
    wait_for(lambda: shared.count("running") == 1999)
    guilty = shared.dispatch(async_jobs.Crashing())
    wait_for(lambda: guilty.notes("failed"), timeout=180)
    shared.wait_until_idle()

    assert guilty.info.error.startswith("WorkerLost") and len(guilty.attempts) <= 8
    assert shared.count("failed") == failed + 1


@pytest.mark.stores("sqlite", "redis")
def test_neither_kind_holds_up_the_other_nor_is_kept_from_other_workers(lab):
    plain = [lab.dispatch(jobs.Held()) for _ in range(5)]
    tasks = [lab.dispatch(async_jobs.Held("gate")) for _ in range(10)]
    worker = lab.work("--tasks", "3")
    wait_for(lambda: len(lab.diary("start")) == 4)
    assert [len(job.attempts) for job in plain + tasks[:4]] == [1, 0, 0, 0, 0, 1, 1, 1, 0]
    wait_for(lambda: lab.count("running") == 4)

    for job in plain:
        job.finish()
    lab.dispatch(jobs.Quick()).wait_for("end")
    assert sum(len(job.attempts) for job in tasks) == 3
    (lab.folder / "gate").touch()
    lab.wait_until_idle()

    waiting = [lab.dispatch(job) for job in (async_jobs.UntilStopped(), async_jobs.AwaitingStop())]
    assert [job.wait_for("asked").stopping for job in waiting] == [False, False]
    assert worker.stop() == 0
    assert all(job.state == "done" and job.attempts == [1] for job in plain + tasks + waiting)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("flags", [["--threads", "3"], ["--tasks", "3"]], ids=" ".join)
def test_when_whole_workers_die_only_a_job_that_ran_alone_loses_a_try(make_lab, flags):
    lab = make_lab(QUEUE_RETRY_AFTER=1)
    kind = async_jobs.Held if "--tasks" in flags else jobs.Fragile
    neighbours, guilty = [lab.dispatch(kind()) for _ in range(2)], lab.dispatch(kind())
    worker = lab.work(*flags)
    wait_for(lambda: len(lab.diary("start")) == 3)
    worker.kill()
    for job in neighbours:
        job.let_go()

    worker = lab.work(*flags)
    guilty.wait_for("start", times=2)
    for job in neighbours:
        job.wait_until("done")
    company = lab.dispatch(kind())
    company.wait_for("start")
    worker.kill()
    lab.work(*flags)
    assert guilty.wait_until("failed").error.startswith("WorkerLost")
    company.finish()
    assert guilty.attempts == company.attempts == [1, 1]
