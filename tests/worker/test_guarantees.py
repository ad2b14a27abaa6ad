"""What holds on every store. The tests share a crew of workers, which the last ones use up."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flask_queueing import Batch, Chain
from flask_queueing.format.presence import WORKER
from tests.support import STORES, is_alive, wait_for
from tests.worker import jobs
from tests.worker.lab import LEASE
from tests.worker.parts import Row, db


@pytest.fixture(scope="module", params=STORES)
def lab(request, lasting_lab):
    with lasting_lab(request.param, QUEUE_DEPLOY_GRACE=0, TICK_EVERY=1) as lab:
        lab.opened = time.time()
        yield lab


def test_four_workers_run_each_job_once_while_orders_are_placed(lab):
    earlier, complaints = len(lab.diary("end")), {worker: worker.stderr for worker in lab.crew(4)}
    with ThreadPoolExecutor(2) as shoppers:
        orders = shoppers.map(lambda n: lab.app.test_client().post(f"/orders/{n}"), range(40))
        lab.dispatch_many(jobs.Quick() for _ in range(460))
        responses = list(orders)
    lab.wait_until_idle()

    assert {response.status_code for response in responses} == {200}
    assert [lab.watch(response.text).rows for response in responses] == [["written"]] * 40
    ended = [note.subject for note in lab.diary("end")[earlier:]]
    assert len(ended) == len(set(ended)) == 500
    assert {worker: worker.stderr for worker in complaints} == complaints


def test_many_workers_fire_each_slot_of_a_schedule_once(lab):
    lab.crew(4)
    wait_for(lambda: lab.count("queued", "ticks") >= 3)
    assert lab.count("queued", "ticks") <= int(time.time()) - int(lab.opened)


def test_raising_rolls_an_attempt_back_and_returning_commits_it(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.Flaky())
    dropped, sent = (lab.watch(job.wait_for("dispatched", times).id) for times in (1, 2))
    sent.wait_for("end")
    job.wait_until("done")

    assert job.rows == ["attempt 2"]
    assert [note.stale for note in job.notes("context")] == [False, False]
    assert (dropped.attempts, sent.attempts) == ([], [1])


@pytest.mark.parametrize(("ending", "runs"), [("commit", 5), ("rollback", 0)])
def test_workers_see_nothing_that_waits_for_a_commit(lab, ending, runs):
    lab.crew(1)
    text = f"awaiting {ending}"
    with lab.app.app_context():
        db.session.add(Row(text="an order"))
        job = jobs.Insert(text)
        for item in (job, Chain(job, job), Batch([job])):
            item.dispatch()
        job.dispatch(delay=0.01)
        lab.dispatch(jobs.Quick(), delay=0.05).wait_for("end")
        assert lab.rows(text) == []
        getattr(db.session, ending)()
    lab.wait_until_idle()
    assert len(lab.rows(text)) == runs


def test_a_retry_from_the_cli_and_the_dashboard_at_once_is_one_run_past_the_deadline(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.Urgent(), delay=0.3)
    job.wait_for("failed")
    assert job.attempts == []  # Its deadline passed before it was due.
    job.let_go()
    browser = lab.app.test_client()
    browser.get(f"/queue/jobs/{job.id}")
    form = {"target": job.id, "queue_csrf": browser.get_cookie("queue_csrf", "shop.example").value}

    with ThreadPoolExecutor() as people:
        click = people.submit(browser.post, "/queue/actions/retry", data=form)
        lab.command("retry", job.id)
    assert click.result().status_code == 303
    job.wait_for("end")
    lab.wait_until_idle()
    assert job.attempts == [1]


def test_the_last_try_stores_the_failure_frees_the_lock_and_calls_the_hook_once(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.Doomed())
    info = job.wait_until("failed")
    lab.wait_until_idle()

    assert (job.attempts, info.error) == ([1, 2], "ValueError: out of paper")
    assert 'raise ValueError("out of paper")' in info.traceback
    assert [note.error for note in job.notes("failed")] == ["ValueError"]
    assert job.rows == ["failed"]
    lab.dispatch(jobs.Doomed()).wait_until("failed")


def test_a_timeout_ends_the_job_with_its_writes_and_its_programs(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.Stuck())
    assert job.wait_for("failed").error == "JobTimedOut"
    lab.wait_until_idle()

    assert job.info.error == "JobTimedOut: The job was killed at its timeout of 2 s."
    assert job.rows == ["failed"]
    spawned = job.wait_for("spawned")
    wait_for(lambda: not any(map(is_alive, [spawned.pid, *spawned.pids])))


def test_a_running_job_shows_its_progress_and_can_be_cancelled(lab):
    lab.crew(1)
    job = lab.dispatch(jobs.Reporting())
    wait_for(lambda: job.info.progress == (1, 4))

    assert job.info.cancel()
    job.wait_until("cancelled")
    assert is_alive(job.wait_for("start").pid) and job.notes("end") == []
    assert (job.attempts, job.notes("failed")) == ([1], [])
    job.wait_for("cancelled")


def test_a_renamed_class_and_a_corrupt_payload_fail_readably_beside_a_good_job(lab):
    lab.crew(1)
    renamed, corrupt = lab.dispatch_unknown("shop:OldName"), lab.dispatch(jobs.Quick(), delay=600)
    corrupt_payload(lab, corrupt.id)
    assert corrupt.info.run_now()

    lab.dispatch(jobs.Quick()).wait_for("end")
    assert "OldName" in renamed.wait_until("failed").error
    assert "damaged" in corrupt.wait_until("failed").error
    listing = lab.command("failed", "--json")
    assert renamed.id in listing.stdout and corrupt.id in listing.stdout
    assert lab.command("status").exit_code == 0
    for page in ("", f"jobs/{renamed.id}", f"jobs/{corrupt.id}"):
        assert lab.app.test_client().get(f"/queue/{page}").status_code == 200


def test_a_worker_that_thaws_after_its_lease_cannot_overwrite_the_newer_attempt(lab):
    crew = lab.crew(2)
    members = [Chain(jobs.GivingUp(), jobs.Quick()), jobs.Held()]
    callbacks = {"catch": jobs.Insert("caught"), "finally_": jobs.Insert("finally")}
    batch = lab.dispatch(Batch(members, allow_failures=True, **callbacks))
    wait_for(lambda: lab.rows("caught") and lab.count("running") == 1)
    held = wait_for(lambda: [job for job in lab.admin.each("running") if job.name == "Held"])
    job = lab.watch(held[0].id)
    late = lab.worker_of(job.wait_for("start"))

    freeze_in_mid_heartbeat(lab, late)
    job.let_go(attempt=1)
    job.wait_for("end")
    job.wait_for("start", times=2)
    late.thaw()
    late.wait_for_output("others took over its jobs")
    # A worker reports before it claims. With all of them busy, the late one has had its say.
    others = [lab.dispatch(jobs.Held()) for _ in crew[1:]]
    wait_for(lambda: all(other.attempts for other in others))
    for other in others:
        other.finish()
    assert job.state == "running"
    assert job.finish().result == 2
    lab.wait_until_idle()

    info = lab.admin.find_batch(batch.id)
    assert (info.total, info.done, info.failed, info.pending) == (2, 1, 1, 0)
    assert (lab.rows("caught"), lab.rows("finally")) == ([""], [""])


def test_neither_a_run_nor_a_delay_longer_than_the_lease_is_taken_for_a_death(lab):
    crew = lab.crew(3)
    long = lab.dispatch(jobs.Held())
    busy = lab.worker_of(long.wait_for("start"))
    due = time.time() + 3 * LEASE
    delayed = lab.dispatch(jobs.Quick(), delay=3 * LEASE)
    assert next(worker for worker in crew if worker is not busy).stop() == 0

    assert delayed.wait_for("start").time >= due
    long.finish()
    lab.wait_until_idle()
    assert long.attempts == delayed.attempts == [1]


def test_the_jobs_of_killed_workers_run_again_or_fail_once_and_leave_no_lock(lab):
    lab.crew(3)
    spare, last_try = lab.dispatch(jobs.Held()), lab.dispatch(jobs.Exclusive("first"))
    victims = [lab.worker_of(job.wait_for("start")) for job in (spare, last_try)]
    waiting = lab.dispatch(jobs.Exclusive("second"))
    wait_for(lambda: waiting.info.held)
    for worker in victims:
        worker.kill()
    waiting.let_go()

    assert spare.finish().result == 2
    assert waiting.finish().result == 1
    assert last_try.wait_until("failed").error.startswith("WorkerLost: The worker ")
    lab.dispatch(jobs.Exclusive("first")).finish()
    lab.wait_until_idle()
    assert (last_try.attempts, last_try.rows) == ([1], ["failed"])
    assert [note.error for note in last_try.notes("failed")] == ["WorkerLost"]


def corrupt_payload(lab, job_id):
    if lab.store.redis_url:
        redis, key = lab.driver.link.redis, f"rq:job:{job_id}"
        redis.hset(key, "data", redis.hget(key, "data")[:-12])
    else:
        table = lab.driver.tables.jobs
        with lab.driver.link.app_engine.begin() as connection:
            connection.execute(table.update().where(table.c.id == job_id).values(payload=b"\xff{"))


def freeze_in_mid_heartbeat(lab, worker):
    """Freeze the supervisor while it waits for the lock on its own record.

    A server then grants it the lock, and has to take it away again. On SQLite and Redis, a
    heartbeat takes no lock.
    """
    (worker_id,) = (each.id for each in lab.admin.workers() if each.pid == worker.pid)

    def freeze(tx):
        tx.load([WORKER + worker_id])
        time.sleep(LEASE / 4)  # longer than the pause between heartbeats
        worker.send_signal(signal.SIGSTOP)
        wait_for(lambda: not worker.awake)

    lab.driver.transact(freeze)
