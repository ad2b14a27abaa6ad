import os
import pty
import subprocess
import sys

import pytest

from flask_queueing import Batch
from tests.cli.helpers import copy_project, edit, fail, queue_hold
from tests.support import wait_for
from tests.support.site import Say, Solo, on, ran
from tests.support.waiting import PATIENCE

pytest_plugins = ["tests.support.site_fixtures"]

on_both = on("sqlite", "redis")


@pytest.mark.parametrize("command", ["forget", "flush", "prune-failed", "clear", "cancel"])
def test_without_a_terminal_a_destructive_command_needs_yes(site, cli, command):
    (job_id,), batch = fail(site), Batch([Say()]).dispatch()
    args = {"forget": [job_id], "prune-failed": ["--hours=0"], "cancel": [batch.id]}.get(
        command, []
    )

    def state():
        return site.counts(), site.queue.find_batch(batch.id).state

    before = state()
    assert "Add --yes" in cli.error(command, *args, input="y\n")
    assert state() == before
    cli(command, *args, "--yes")
    assert state() != before


@pytest.mark.parametrize(("answer", "code", "left"), [("", 1, 1), ("Y", 0, 0)])
def test_on_a_terminal_it_asks_and_the_default_is_no(site, shell, answer, code, left):
    Say().dispatch()
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(f"{answer}\n".encode())
        command = [sys.executable, "-m", "flask", "queue", "clear"]
        options = {"env": shell.env, "cwd": shell.cwd, "timeout": PATIENCE}
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True, **options)

    assert "Really delete 1 waiting job from default? [y/N]" in result.stderr
    assert (result.returncode, len(site.jobs())) == (code, left)


@on_both
def test_clear_deletes_waiting_jobs_and_frees_their_locks(site, cli):
    fail(site)
    Say().dispatch(queue="mail")
    site.claim()
    Solo().dispatch(queue="mail")
    Say().dispatch(queue="mail", delay=60)
    Say().dispatch()

    assert cli("clear", "typo") == "No jobs are waiting on typo.\n"
    assert cli("clear", "MAIL", "--yes") == "Deleted 2 waiting jobs from mail.\n"
    assert site.counts() == {"failed": 1, "running": 1, "queued": 1}
    assert Solo().dispatch().state == "queued"
    cli("clear", "--yes")
    assert site.counts() == {"failed": 1, "running": 1}


@on_both
def test_queues_are_paused_and_resumed_by_name_or_all_together(site, cli):
    def paused():
        return [name for name in ("a", "b", "c") if site.admin.control().pauses(name)]

    cli("pause", "A", "--queue", "b")
    assert paused() == ["a", "b"]
    assert cli("resume", "c") == "Nothing to resume. Paused: a, b.\n"
    cli("resume", "a")
    assert paused() == ["b"]
    cli("pause")
    assert "with no name" in cli.error("resume", "a")
    assert paused() == ["a", "b", "c"]
    assert cli("resume") == "Resumed all queues.\n"
    assert paused() == []


@on_both
def test_cancel_stops_waiting_jobs_and_batches(site, cli):
    job, batch = Solo().dispatch(delay=60), Batch([Say()], finally_=Say("finally")).dispatch()

    cli("cancel", job.id[:-2], batch.id[:-2], "--yes")
    site.work()
    assert (job.state, site.queue.find_batch(batch.id).state) == ("cancelled", "cancelled")
    assert ran == ["finally"]
    assert Solo().dispatch().state == "queued"
    assert "is cancelled already" in cli.error("cancel", job.id)


@on("redis")
def test_connection_picks_the_store(site, cli):
    Say().dispatch(connection="database")
    Say().dispatch()

    cli("clear", "--connection", " Database", "--yes")
    assert (site.tables.counts(), site.counts()) == ({}, {"queued": 1})


@on_both
def test_restart_from_another_release_folder(site, shell, queue_cli, tmp_path):
    release = queue_cli("shop", shell.env, cwd=copy_project(tmp_path / "next"))
    edit(release.cwd / "shop/jobs.py", '"first"', '"second"')
    gate = queue_hold(site, tmp_path / "a")
    busy, idle = shell.work(), shell.work("--queue", "other")
    busy.wait_for_output("first release starts a")
    idle.wait_for_output("is listening")
    queue_hold(site, tmp_path / "b").touch()

    assert "Asked 2 workers" in release.run("restart").stdout
    new = release.work()
    assert idle.wait() == 0
    assert busy.running
    gate.touch()
    assert busy.wait() == 0
    assert "first release ends a" in busy.stdout
    new.wait_for_output("second release ends b")
    wait_for(lambda: not site.counts())
    assert [worker.pid for worker in site.admin.workers()] == [new.pid]
