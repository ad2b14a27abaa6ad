import time
from contextlib import suppress
from datetime import timedelta

import click
import msgspec
import pytest
import sqlalchemy as sa
from flask.cli import ScriptInfo

from flask_queueing import Batch, Job, once
from flask_queueing.cli import commands
from flask_queueing.format.payload import FORMAT, Payload
from tests.cli.helpers import Commands, Raise, fail
from tests.support.payloads import new_job
from tests.support.site import Boom, Say, at_once, db, everywhere, on, ran

pytest_plugins = ["tests.support.site_fixtures"]

on_both = on("sqlite", "redis")


class OnlyOne(Raise):
    unique = True


class Hurried(Job):
    tries = 2
    backoff = 0
    retry_until = timedelta(hours=1)

    def handle(self):
        ran.append(self.attempt)
        raise RuntimeError


def failed_ids(cli, *args):
    return [job["id"] for job in cli.json("failed", *args)]


@everywhere
def test_failed_jobs_are_listed_latest_first(site, cli):
    assert (cli("failed"), cli.json("failed")) == ("No failed jobs.\n", [])
    first, second, third = fail(site, "one") + fail(site, "two", queue="Mail") + fail(site, "three")

    header, *rows, footer = cli("failed").splitlines()
    assert header.split() == ["ID", "Job", "Queue", "Failed", "Error"]
    assert [row.split()[0] for row in rows] == [third, second, first]
    assert rows[1].split()[1:3] == ["Raise", "Mail"]
    assert footer == "3 failed jobs."
    expected = {"id": second, "name": "Raise", "queue": "Mail", "error": "ValueError: two"}
    assert cli.json("failed")[1].items() >= expected.items()
    assert failed_ids(cli, "--queue", " mail ") == [second]
    assert failed_ids(cli, "--queue", "mail, default", "--limit", "2") == [third, second]
    assert failed_ids(cli, "--queue", "other") == []


def test_a_long_listing_loads_only_the_jobs_that_it_shows(site, cli, monkeypatch):
    fail(site, *map(str, range(60)))
    loaded, jobs = [], site.driver.jobs
    monkeypatch.setattr(site.driver, "jobs", lambda ids: loaded.extend(ids) or jobs(ids))

    assert "The latest 50 of 60 failed jobs" in cli("failed")
    assert len(loaded) == 50
    assert len(cli.json("failed")) == 60


@on_both
def test_one_job_is_shown_with_its_traceback_by_the_start_of_its_id(site, cli):
    (job_id,) = fail(site, "No paper.")
    typed = f" {job_id[:16].upper()} "

    assert "raise ValueError(self.text)" in cli("failed", typed)
    details = cli.json("failed", typed)
    assert details["traceback"].rstrip().endswith("ValueError: No paper.")
    assert [attempt["outcome"] for attempt in details["history"]] == ["failed"]


@on_both
def test_a_short_id_need_only_differ_from_other_failed_jobs(site, cli):
    (job_id,) = fail(site)
    Say().dispatch(delay=60)
    start = job_id[:2]  # Ids start with the time, and this much of it lasts for months.
    assert cli.json("failed", start)["id"] == job_id

    fail(site)
    assert "Give more of it" in cli.error("retry", start)


@pytest.mark.parametrize("command", ["failed", "retry", "forget", "cancel"])
@pytest.mark.parametrize("typed", ["nope", "", "%", "*", "\x1b[2J\n"])
def test_an_unknown_id_is_named(site, cli, command, typed):
    fail(site)
    assert f"No job has the id {typed.strip()!r}" in cli.error(command, typed)


def test_an_error_is_never_markup_or_an_escape_sequence(site, cli):
    (job_id,) = fail(site, text := "[/bold] \x1b[2J \x9b31m \u202e \r سارا")

    for args in ([], [job_id], ["--json"], [job_id, "--json"]):
        output = cli("failed", *args, color=True)
        assert "[/bold]" in output
        assert not [bad for bad in ("\x1b[2J", "\x9b", "\u202e", "\r") if bad in output]
    assert r"\x1b[2J \x9b31m \u202e \r سارا" in cli("failed")
    assert cli.json("failed")[0]["error"] == f"ValueError: {text}"


def test_unreadable_jobs_can_be_listed_shown_retried_and_forgotten(make_site):
    cli = Commands(site := make_site(QUEUE_DEPLOY_GRACE=0))
    body = Payload(FORMAT, "gone:Renamed", msgspec.Raw(b"{}"))
    site.driver.push([new_job(body, "Renamed")])
    corrupt, jobs = Say().dispatch().id, site.driver.tables.jobs
    db.session.execute(sa.update(jobs).where(jobs.c.id == corrupt).values(payload=b"\xff\x1b{"))
    db.session.commit()
    site.work()

    assert {job["name"] for job in cli.json("failed")} == {"Renamed", "(unreadable)"}
    assert r"\xff\x1b{" in cli("failed", corrupt)
    assert cli("retry", "all") == "Queued 2 jobs again.\n"
    site.work()
    assert cli("flush", "--yes") == "Deleted 2 failed jobs.\n"


@on_both
def test_retry_takes_ids_or_all(site, cli):
    first, second, third = fail(site, "a", "b", "c")
    (mail,) = fail(site, queue="mail")

    assert cli("retry", f"{first},{second}", first) == "Queued 2 jobs again.\n"
    cli("retry", "ALL", "--queue", "mail")
    assert {job.id for job in site.jobs()} == {first, second, mail}
    assert failed_ids(cli) == [third]
    cli("retry", "all")
    assert site.counts() == {"queued": 4}


def test_one_wrong_id_means_that_nothing_is_done(site, cli):
    (job_id,), waiting = fail(site), Say().dispatch().id

    assert "No job has the id" in cli.error("retry", job_id, "nope")
    assert "is queued, not failed" in cli.error("retry", job_id, waiting)
    assert "is queued, not failed" in cli.error("forget", job_id, waiting, "--yes")
    assert site.counts() == {"failed": 1, "queued": 1}


def test_retry_does_not_double_a_unique_job(site, cli):
    job_id = OnlyOne().dispatch().id
    site.work()
    OnlyOne().dispatch()

    assert "duplicate of a unique job" in cli.error("retry", job_id)
    assert site.counts() == {"failed": 1, "queued": 1}


def test_retrying_a_batch_retries_its_failed_members(site, cli):
    batch = Batch([Boom("member")], then=Say("then")).dispatch()
    (other,) = fail(site)
    ran.append("member")

    cli("retry", batch.id)
    site.work()
    assert (ran[-1], failed_ids(cli)) == ("then", [other])


@everywhere
def test_retries_at_the_same_moment_give_one_run_with_fresh_limits(site, monkeypatch):
    job_id = Hurried().dispatch().id
    assert site.work() == ["retry", "failed"]
    monkeypatch.setattr(site.driver, "clock", lambda: time.time() + 7200)  # past its deadline

    def retry(_):
        # Click's test runner swaps the process's streams, so threads cannot share it.
        with suppress(click.ClickException):
            info = ScriptInfo(create_app=lambda: site.app)
            commands.main(["retry", job_id], obj=info, standalone_mode=False)
            return "retried"

    assert at_once(4, retry).count("retried") == 1
    assert site.work() == ["retry", "failed"]
    assert ran == [1, 2, 1, 2]


@on_both
def test_forget_and_flush_delete_failed_jobs_only(site, cli):
    first, second = fail(site, "a", "b")
    fail(site, queue="mail")
    Say().dispatch()

    assert cli("forget", first, "--yes") == "Deleted 1 failed job.\n"
    cli("flush", "--queue", "mail", "--yes")
    assert failed_ids(cli) == [second]
    cli("flush", "--yes")
    assert site.counts() == {"queued": 1}


@on_both
def test_pruning_keeps_what_is_newer(site, cli):
    batch = Batch([Say()]).dispatch()
    fail(site)
    unfinished = Batch([Say()]).dispatch()

    for age in ([], ["--hours=0.5"], ["--hours", "۲"], ["--hours", "7 Days"]):
        assert cli("prune-failed", *age, "-y") == "Deleted 0 failed jobs and 0 finished batches.\n"
    assert cli("prune-failed", "--hours=0", "-y") == "Deleted 1 failed job and 1 finished batch.\n"
    assert site.queue.find_batch(batch.id) is None
    assert site.queue.find_batch(unfinished.id).state == "running"


def test_hours_are_hours(site, cli):
    older, newer = fail(site, "older", "newer")
    jobs = site.driver.tables.jobs
    for job_id, hours in ((older, 169), (newer, 167)):
        due = time.time() - hours * 3600
        db.session.execute(sa.update(jobs).where(jobs.c.id == job_id).values(due=due))
    db.session.commit()

    assert "not a number of hours" in cli.error("prune-failed", "--hours", "-1", "--yes")
    cli("prune-failed", "--yes")
    assert failed_ids(cli) == [newer]


def test_once_keys_are_pruned_only_when_asked(site, cli):
    assert once("key")
    db.session.commit()

    cli("prune-failed", "--hours=0", "--yes")
    assert "Deleted 0 once() keys" in cli("prune-failed", "--once-hours=1", "--yes")
    assert "Deleted 1 once() key" in cli("prune-failed", "--once-hours=0", "--yes")
    assert once("key")
