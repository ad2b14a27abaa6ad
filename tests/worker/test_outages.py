import sqlite3
import time
from contextlib import closing

import pytest

from tests.worker import jobs
from tests.worker.lab import LEASE

SQLITE_BUSY_TIMEOUT = 5


def outlast(seconds):
    """Here the length of the wait is the point."""
    time.sleep(seconds + 0.5)


@pytest.mark.private_server
def test_workers_ride_out_three_restarts_of_the_store_and_run_nothing_twice(lab):
    server, crew = lab.store.server, lab.crew(2)
    spanning, ending = lab.dispatch(jobs.Held()), lab.dispatch(jobs.Held())
    spanning.wait_for("start")
    ending.wait_for("start")

    server.kill()
    ending.let_go()
    lab.worker_of(ending.wait_for("end")).wait_for_output("The worker keeps trying")
    assert lab.command("health").exit_code == 1
    outlast(LEASE)
    server.start()
    server.restart()
    server.restart()

    lab.dispatch(jobs.Writer()).wait_for("end")
    check_that_nothing_ran_twice(lab, crew, spanning, ending)
    assert lab.command("health").exit_code == 0


@pytest.mark.stores("sqlite")
def test_a_long_write_lock_makes_no_worker_look_dead(lab):
    crew = lab.crew(2)
    spanning, ending = lab.dispatch(jobs.Held()), lab.dispatch(jobs.Held())
    spanning.wait_for("start")
    ending.wait_for("start")

    with closing(sqlite3.connect(lab.folder / "app.sqlite")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        ending.let_go()
        outlast(SQLITE_BUSY_TIMEOUT)

    check_that_nothing_ran_twice(lab, crew, spanning, ending)


def check_that_nothing_ran_twice(lab, crew, spanning, ending):
    assert ending.wait_until("done").result == 1
    lab.dispatch(jobs.Quick(), delay=LEASE / 2).wait_for("end")  # time for a wrong rescue
    assert spanning.finish().result == 1
    assert spanning.attempts == ending.attempts == [1]
    for worker in crew:
        assert worker.running and "Traceback" not in worker.output
