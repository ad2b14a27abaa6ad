"""Steps inside `try` blocks, and side by side."""

import asyncio
from contextlib import closing, suppress

import pytest

from flask_queueing import step
from flask_queueing.errors import StepError
from tests.steps.helpers import crash_all_the_way, start, write
from tests.support.site import Order, add_order, db, everywhere, notes, ran

pytest_plugins = ["tests.support.site_fixtures"]


@everywhere
def test_a_step_in_a_finally_block_runs_after_the_sleep_and_not_as_it_begins(site):
    def handle(job):
        try:
            step.run("use", write("use"))
            step.sleep("nap", 60)
            step.run("use again", write("use again"))
        finally:
            step.run("clean up", write("clean up"))

    start(handle)
    crash_all_the_way(site)
    site.hurry()
    assert notes() == ["use", "use again", "clean up"]


def test_a_bare_except_cannot_skip_a_sleep(site):
    def handle(job):
        with suppress(BaseException):
            step.sleep("nap", 60)
        add_order(note="after")

    start(handle)
    assert (site.work(), notes()) == (["waiting"], [])
    assert (site.hurry(), notes()) == (["done"], ["after"])


def write_letters_and_break_down_once():
    for letter in step.each("letters", "abcdef", size=2):
        if letter == "d" and "broke" not in ran:
            ran.append("broke")
            raise OSError
        add_order(note=letter)


@everywhere
def test_a_step_in_a_handler_does_not_finish_the_loop_that_raised(site):
    def handle(job):
        try:
            write_letters_and_break_down_once()
        except OSError:
            step.run("warn", write("warned"))
            raise

    start(handle)
    assert (site.work(), notes()) == (["retry", "done"], ["a", "b", "warned", *"cdef"])


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_snooze_in_a_handler_does_not_finish_the_loop_that_raised(site, rolls_back):
    def handle(job):
        try:
            write_letters_and_break_down_once()
        except OSError:
            if rolls_back:
                db.session.rollback()
            job.snooze(60)

    start(handle)
    site.hurry()
    assert notes() == list("abcdef")


def test_a_rollback_after_the_loop_takes_back_its_end_with_its_writes(site):
    def handle(job):
        with suppress(OSError):
            write_letters_and_break_down_once()
        db.session.rollback()
        step.sleep("nap", 60)

    start(handle)
    site.hurry()
    assert notes() == list("abcdef")


def test_an_error_after_a_break_leaves_the_loop_finished(site):
    def handle(job):
        for letter in step.each("letters", "abc"):
            add_order(note=letter)
            break
        try:
            int("x")
        except ValueError:
            step.run("warn", write("warned"))
        step.sleep("nap", 60)

    start(handle)
    site.hurry()
    assert notes() == ["a", "warned"]


class Pause:
    """Unlike a coroutine, this gives no warning if it is never awaited."""

    def __await__(self):
        yield


def test_async_steps_cannot_share_the_transaction(site):
    async def handle(job):
        with closing(step.run("a", Pause)) as first:
            await asyncio.gather(first, step.run("b", Pause))

    job = start(handle)
    assert (site.work(), notes()) == (["failed"], [])
    assert "'a' is async, and has not been awaited" in site.queue.find(job.id).error


def test_a_job_that_forgets_to_await_a_step_is_not_done(site):
    def handle(job):
        step.run("a", Pause).close()

    start(handle)
    assert site.work() == ["failed"]


@pytest.mark.parametrize(
    "query",
    [
        lambda: db.select(Order.note).distinct(),
        lambda: db.select(Order.note, db.func.count()).group_by(Order.note),
    ],
)
def test_a_select_that_merges_rows_is_refused(site, query):
    job = start(lambda job: list(step.each("notes", query())))
    site.work()
    with pytest.raises(StepError, match="merges rows"):
        job.wait(0)
