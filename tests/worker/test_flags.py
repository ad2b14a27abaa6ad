import json
import re

import pytest

from tests.support import free_port, wait_for
from tests.worker import jobs

pytestmark = pytest.mark.stores("sqlite")


def started(lab):
    return [note.subject for note in lab.diary("start")]


def test_named_queues_are_emptied_in_order_with_a_line_for_each_job(lab):
    low, other, high, higher = (
        lab.dispatch(jobs.Quick(), queue=name) for name in ("default", "other", "emails", "emails")
    )
    later = lab.dispatch(jobs.Quick(), delay=600)
    worker = lab.cli.run("work", "database", "--queue", "emails, default", "--stop-when-empty")

    assert started(lab) == [high.id, higher.id, low.id]
    assert (other.state, later.state) == ("queued", "delayed")
    first, *lines, last = worker.stdout.splitlines()
    assert "is listening to emails, default on database" in first
    for line, job in zip(lines, [high, higher, low], strict=True):
        assert re.fullmatch(
            rf"[\d-]{{10}} [\d:]{{8}} +Quick +{job.id} +attempt 1 +[\d.]+ m?s +done", line
        )
    assert last == "Stopped: the queue is empty."


def test_queues_take_turns_until_max_jobs_and_are_reported_as_json(lab):
    lab.dispatch_many(jobs.Tiny() for _ in range(2000))
    lab.dispatch(jobs.Broken(), queue="rare")
    worker = lab.cli.run("work", "--max-jobs", "50", "--json")

    first, *lines, last = map(json.loads, worker.stdout.splitlines())
    assert (first["event"], last["event"], len(lines)) == ("started", "stopped", 50)
    (rare,) = [line for line in lines if line["queue"] == "rare"]
    assert (rare["name"], rare["attempt"], rare["outcome"]) == ("Broken", 1, "retry")
    assert rare["error"] == "ValueError: out of paper"
    assert (lab.count("queued"), lab.count("running")) == (2000 - 49, 0)


def test_once_runs_one_job_with_its_hook_and_quiet_prints_nothing(lab):
    first, second = lab.dispatch(jobs.Broken()), lab.dispatch(jobs.Quick())
    worker = lab.cli.run("work", "--once", "--quiet", "--tries", "1")
    assert (first.state, first.rows, second.state) == ("failed", ["failed"], "queued")
    assert worker.stdout == ""


def test_max_time_ends_a_worker_in_the_middle_of_its_sleep(lab):
    worker = lab.cli.run("work", "--max-time", "0.5", "--sleep", "10 min")
    assert "--max-time has passed" in worker.stdout


def test_flags_set_the_limits_that_a_job_leaves_open(lab):
    lab.work("--tries", "3", "--backoff", "0.1,0.2", "--timeout", "2", "--sleep", "600")
    open_limits = lab.dispatch(jobs.Broken(), queue="first-used-after-the-start")
    own_limits = lab.dispatch(jobs.Doomed())
    open_limits.wait_for("failed")
    own_limits.wait_for("failed")
    assert (open_limits.attempts, own_limits.attempts) == ([1, 2, 3], [1, 2])
    times = [note.time for note in open_limits.notes("start")]
    assert times[1] - times[0] >= 0.1 and times[2] - times[1] >= 0.2

    assert "timeout of 2 s" in lab.dispatch(jobs.Fragile()).wait_until("failed").error


def test_timeouts_need_neither_fork_nor_sigalrm_and_end_c_code(lab):
    lab.work("--timeout", "600", BARE_SYSTEM=True)
    assert "timeout of 1 s" in lab.dispatch(jobs.Spinning()).wait_until("failed").error
    lab.dispatch(jobs.Quick()).wait_for("end")


def test_a_child_that_outgrows_memory_is_replaced_between_jobs(lab):
    sent = [lab.dispatch(job) for job in (jobs.Quick(), jobs.Hungry(), *[jobs.Quick()] * 20)]
    lab.cli.run("work", "--memory", "200", "--stop-when-empty")

    before, hungry, *after = [job.wait_for("end").pid for job in sent]
    assert before == hungry and len(set(after)) == 1 and hungry not in after
    assert [job.attempts for job in sent] == [[1]] * len(sent)


def test_threads_run_side_by_side_and_a_stuck_one_costs_its_neighbours_no_try(lab):
    lab.work("--threads", "3")
    neighbours = [lab.dispatch(jobs.Fragile()) for _ in range(2)]
    assert len({job.wait_for("start").pid for job in neighbours}) == 1

    stuck = lab.dispatch(jobs.Slow())
    stuck.wait_for("start")
    for job in neighbours:
        assert job.finish().result == 1
        assert job.attempts == [1]
    assert stuck.wait_for("failed").error == "JobTimedOut"


@pytest.mark.stores("postgresql")
def test_four_processes_share_no_connection_with_an_app_that_queries_at_start(lab):
    lab.work("--processes", "4", QUERY_AT_START=True)
    sent = [lab.dispatch(jobs.Connected()) for _ in range(4)]
    notes = [job.wait_for("connected") for job in sent]
    assert len({note.pid for note in notes}) == len({note.backend for note in notes}) == 4
    assert [job.finish().result for job in sent] == [1] * 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tries", "0"], "at least 1"),
        (["--timeout", "soon"], "not a duration"),
        (["--queue", "a/b"], "not a queue name"),
        (["rabbit"], "not a connection"),
        (["sync"], "has no worker"),
    ],
)
def test_a_wrong_flag_is_refused_with_its_cause(lab, flags, cause):
    result = lab.command("work", *flags)
    assert result.exit_code != 0
    assert cause in result.output


def test_an_unreachable_store_stops_the_start_with_one_line(lab):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    worker = lab.cli.run("work", "redis", env={"QUEUE_REDIS_URL": url}, check=False)
    (line,) = worker.output.splitlines()
    assert worker.returncode != 0
    assert "QUEUE_REDIS_URL" in line and "hunter2" not in line


def test_an_old_worker_leaves_an_unknown_class_to_a_newer_one(lab):
    old = lab.work()
    job = lab.dispatch_unknown("newcomer")
    old.wait_for_output(job.id)
    wait_for(lambda: job.state == "delayed")
    assert job.info.attempts == 0

    new = lab.work(NEW_RELEASE=True)
    assert old.stop() == 0
    assert lab.worker_of(job.wait_for("end")) is new
