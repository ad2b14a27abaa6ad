"""On SQLite a worker leaves the app's file alone, and does not depend on its write lock."""

import json
import os
import sqlite3
import stat
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from flask_queueing import signals
from flask_queueing.format.presence import Hold
from flask_queueing.monitoring import alerts
from flask_queueing.worker import upkeep
from flask_queueing.worker.heartbeat import Heartbeat
from flask_queueing.worker.rescue import Rescuer
from flask_queueing.worker.right_of_way import is_held
from tests.cli.helpers import Commands, announce_worker
from tests.monitoring.helpers import overdue
from tests.support import wait_for
from tests.support.site import Say, db, on
from tests.worker import jobs, presence_jobs
from tests.worker.lab import LEASE

pytest_plugins = ["tests.support.site_fixtures"]

on_sqlite = pytest.mark.stores("sqlite")
with_the_app_on_sqlite = pytest.mark.stores("sqlite", "redis")


@pytest.fixture
def lab(make_lab):
    lab = make_lab(TICK_EVERY=10**9)
    lab.cli.env["FLASK_APP"] = presence_jobs.__name__
    return lab


@contextmanager
def locked(file):
    """Inside this block, anyone who so much as asks for the write lock waits for it."""
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def files_beside(file):
    file = Path(file)
    names = (each.name.removeprefix(file.name) for each in file.parent.glob(f"{file.name}-*"))
    return sorted(set(names) - {"-wal", "-shm"})


def wait_for_beats(admin, count):
    seen = set()
    wait_for(lambda: seen.update(worker.seen for worker in admin.workers()) or len(seen) > count)


@with_the_app_on_sqlite
def test_app_code_can_write_in_the_middle_of_a_read_beside_an_idle_worker(lab):
    lab.dispatch(jobs.Quick(), queue="unserved")  # Its alert is raised during the read.
    worker = lab.work("--queue", "default")
    with closing(sqlite3.connect(lab.folder / "app.sqlite")) as connection:
        connection.executemany("INSERT INTO lab_rows (text) VALUES (?)", [["old"]] * 3)
        connection.commit()
        reading = connection.execute("SELECT id FROM lab_rows")
        wait_for_beats(lab.admin, 20)
        connection.execute("UPDATE lab_rows SET text = 'new' WHERE id = ?", reading.fetchone())
        connection.commit()

    assert worker.stop() == 0
    assert files_beside(lab.folder / "app.sqlite") in ([], ["-alerts"])


@on("sqlite", "redis")
def test_an_idle_workers_chores_take_no_lock_and_it_tidies_up_after_its_next_job(site, monkeypatch):
    def do_chores():
        for chore in chores.chores:
            chore.work()

    def expired():
        with db.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT 1 FROM queue_records WHERE name = 'a'").all()

    monkeypatch.setattr(upkeep, "_PURGE_EVERY", 0)
    site.queue.schedule(Say(), every=10**9)
    chores = upkeep.Upkeep(site.setup, 1)
    do_chores()
    site.tables.transact(lambda tx: tx.put("a", 1, ttl=-1))
    overdue(site, 3600)
    with monkeypatch.context() as later, locked(db.engine.url.database):
        later.setattr(upkeep, "_IDLE_AFTER", 0)
        do_chores()
    assert expired()

    chores.note_work()
    do_chores()
    assert not expired()


@on_sqlite
def test_a_job_that_holds_the_lock_is_seen_and_can_be_cancelled(lab):
    worker = lab.work()
    job, waiting = lab.dispatch(presence_jobs.Locking()), lab.dispatch(jobs.Quick(), delay=600)
    job.wait_for("locked")
    wait_for(lambda: job.info.progress == (1, 4))
    wait_for_beats(lab.admin, 12)  # longer than a lease

    assert lab.command("health").exit_code == 0
    assert json.loads(lab.command("status", "--json").stdout)["workers"] == 1
    assert "1 of 4" in lab.app.test_client().get("/queue/workers").text
    assert "once the database is free" in lab.command("cancel", waiting.id).stdout
    assert "about to stop it" in lab.command("cancel", job.id).stdout
    job.wait_until("cancelled")
    waiting.wait_until("cancelled")
    assert (job.rows, job.attempts) == ([], [1])

    lab.command("pause")
    job, next_job = lab.dispatch(presence_jobs.Locking()), lab.dispatch(jobs.Quick(), delay=0.01)
    lab.command("resume")
    job.wait_for("locked")
    assert lab.command("pause").exit_code == lab.command("restart").exit_code == 0
    assert lab.admin.control().pauses("default")
    job.finish()
    assert worker.wait() == 0
    assert (next_job.attempts, lab.admin.control().paused) == ([], {"*"})
    assert files_beside(lab.folder / "app.sqlite") in ([], ["-alerts"])


def test_commands_that_wait_for_the_lock_keep_their_order(site):
    cli = Commands(site)
    with locked(db.engine.url.database):
        cli("pause", "a", "b")
        assert cli("resume", "a") == "Resumed a.\n"
    cli("pause", "c")

    assert site.admin.control().paused == {"b", "c"}
    assert site.admin.requests.waiting() == {}


def test_a_command_that_only_the_first_release_could_hear_is_not_left_waiting(make_site):
    site = make_site(SQLALCHEMY_ENGINE_OPTIONS={"connect_args": {"timeout": 0.05}})
    job = Say().dispatch()
    announce_worker(site.driver, id="old")
    site.driver.claim("default", 1, "old.0.0")
    with locked(db.engine.url.database):
        assert "locked" in Commands(site).error("pause")
        assert "locked" in Commands(site).error("cancel", job.id)
    assert site.admin.requests.waiting() == {}


def test_an_alert_is_raised_once_under_the_lock(site):
    overdue(site, 3600)
    heard = []
    receiver = signals.wait_too_long.connected_to(lambda app, **details: heard.append(details))
    with receiver, locked(db.engine.url.database):
        alerts.check(site.admin)
        alerts.check(site.admin)
    assert len(heard) == 1


@with_the_app_on_sqlite
def test_a_dead_workers_job_is_rescued_amid_a_stream_of_jobs_that_hold_the_lock(lab):
    victim = lab.cli.work("--queue", "default")
    lab.work("--queue", "hogs")
    job = lab.dispatch(jobs.Held())
    job.wait_for("start")
    lab.dispatch_many(presence_jobs.Hog() for _ in range(60))
    wait_for(lambda: lab.count("running", "hogs"))
    victim.kill()
    before = len(lab.diary("start"))

    wait_for(lambda: job.state != "running")
    assert len(lab.diary("start")) - before <= LEASE + 2  # Each takes a second.
    wait_for(lambda: len(lab.diary("start")) - before > LEASE + 2)  # The stream goes on.
    assert len([name for name in files_beside(lab.folder / "app.sqlite") if "new" not in name]) <= 2


def test_the_hold_of_a_rescuer_that_has_died_runs_out(site):
    requests = site.admin.requests
    name = requests.add(Hold(time.time()))
    assert is_held(requests)
    requests.remove(name)
    requests.add(Hold(time.time() - 60))
    assert not is_held(requests)
    assert files_beside(db.engine.url.database) == []


def test_files_that_belong_to_no_worker_are_removed(site):
    file = db.engine.url.database
    heartbeat = Heartbeat(site.driver, 10, [], lambda info: None)
    heartbeat.beat()
    for name in ("0123456789ab", "ba9876543210.new", "notes"):
        Path(f"{file}-worker-{name}").touch()
        os.utime(f"{file}-worker-{name}", (1, 1))

    Rescuer(site.setup, heartbeat).run()
    assert files_beside(file) == [f"-worker-{heartbeat.id}", "-worker-notes"]


def test_the_unfinished_first_heartbeat_of_a_starting_worker_is_left_alone(site):
    file = db.engine.url.database
    starting, abandoned = (Path(f"{file}-worker-{digit * 12}.new") for digit in "12")
    starting.touch()
    abandoned.touch()
    os.utime(abandoned, (1, 1))
    Rescuer(site.setup, Heartbeat(site.driver, 60, [], lambda info: None)).run()
    assert (starting.exists(), abandoned.exists()) == (True, False)


def test_the_files_get_the_databases_owner_and_permissions(make_site, tmp_path):
    file = tmp_path / "shared.sqlite"
    site = make_site(SQLALCHEMY_DATABASE_URI=f"sqlite:///{file}")
    file.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    usual = os.umask(0o077)
    try:
        Heartbeat(site.driver, 10, [], lambda info: None).beat()
        site.admin.requests.add(Hold(0))
    finally:
        os.umask(usual)

    made = [*tmp_path.glob("*-worker-*"), *tmp_path.glob("*-requests"), *tmp_path.glob("*/*")]
    assert [stat.S_IMODE(each.stat().st_mode) for each in made] == [0o660, 0o770, 0o660]
    owners = {(each.stat().st_uid, each.stat().st_gid) for each in [file, *made]}
    assert len(owners) == 1
