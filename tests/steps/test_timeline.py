"""A job's steps as the CLI and the dashboard show them, and chains in the CLI."""

from datetime import timedelta

import pytest

from flask_queueing import Chain, step
from tests.cli.helpers import Commands
from tests.dashboard.helpers import mount
from tests.steps.helpers import OneTry, Paid, Secret, start, write
from tests.support.site import Boom, Say, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]

MARKUP = "<b>bold</b>\x1b[31m"


def fulfil(job):
    step.run(MARKUP, write("reserved"), undo=Say("unreserved"))
    for _ in step.each("lines", range(3)):
        pass
    step.sleep("cool-off", timedelta(hours=1))
    if not step.wait_for("payment", Paid, key=7, timeout=timedelta(days=3)):
        job.fail("Not paid.")


def steps_on(page):
    return [text for values, text in page.all("li") if "class" in values]


def test_the_page_shows_each_step_and_run_now_ends_a_sleep(site):
    user, job = mount(site), start(fulfil)
    site.work()
    page = user.get(f"/jobs/{job.id}")
    reserve, lines, sleep = steps_on(page)
    assert reserve.startswith("<b>bold</b>") and "finished took" in reserve and not page.all("b")
    assert lines.startswith("lines finished 3 items")
    assert sleep.startswith("cool-off sleeping ends in")

    user.press(page, "Run now")
    site.work()
    *_, sleep, wait = steps_on(page := user.get(f"/jobs/{job.id}"))
    assert sleep.startswith("cool-off finished")
    assert wait.startswith("payment waiting for Paid with the key 7, times out in")
    assert "Run now" not in page.text
    assert notes() == ["reserved"]


def test_the_cli_shows_a_failed_jobs_steps(site):
    cli, job = Commands(site), start(fulfil, OneTry)
    site.hurry()
    assert "payment   " in cli("failed", job.id) and "until 20" in cli("failed", job.id)
    assert site.queue.find(job.id).end_wait()
    site.work()

    output = cli("failed", job.id)
    assert "\x1b" not in output
    assert "undo queued" in output and "timed out" in output and "3 items" in output
    states = [each["state"] for each in cli.json("failed", job.id)["steps"]]
    assert states == ["undo queued", "finished", "finished", "timed out"]


def test_an_encrypted_jobs_key_is_shown_nowhere(site):
    job = start(lambda job: step.wait_for("payment", Paid, key="secret-key"), Secret)
    site.work()
    for shown in (mount(site).get(f"/jobs/{job.id}").html, Commands(site)("failed", job.id)):
        assert "for Paid" in shown and "secret-key" not in shown


@pytest.mark.parametrize("command", ["retry", "cancel"])
def test_the_cli_takes_a_chains_id(site, command):
    chain = Chain(Boom(), Say("after")).dispatch()
    if command == "retry":
        site.work()
        ran.append("boom")
    Commands(site)(command, chain.id)
    site.work()
    assert ran == (["boom", "boom mended", "after"] if command == "retry" else [])
