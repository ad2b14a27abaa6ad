"""`step.run`: once, by name, and with its writes."""

import asyncio
import enum
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa

from flask_queueing import Event, QueuedListener, step
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.errors import (
    JobTimedOut,
    StepError,
)
from tests.steps.helpers import (
    OneTry,
    Paid,
    Scripted,
    crash_after_next_checkpoint,
    crash_all_the_way,
    deploy,
    start,
    states,
    write,
)
from tests.support.site import (
    Order,
    Say,
    Site,
    add_order,
    at_once,
    db,
    everywhere,
    notes,
    on_each_database,
    ran,
)

pytest_plugins = ["tests.support.site_fixtures"]


class Size(enum.Enum):
    SMALL = 1


@dataclass
class Hold:
    size: Size
    price: Decimal


@everywhere
def test_each_step_runs_once_however_often_the_job_crashes(site):
    def handle(job):
        return [step.run(name, write(name)) for name in "abc"]

    job = start(handle, OneTry)
    assert crash_all_the_way(site) == 4
    assert ran == notes() == job.wait(0) == ["a", "b", "c"]
    assert states(site, job) == [(name, "finished") for name in "abc"]
    assert site.delete_spent_logs()  # The revocations stay, and hold no result.
    assert not any(b"finished" in raw for raw in site.delete_spent_logs())


@everywhere
def test_checkpoints_stay_while_the_job_is_kept_and_then_go(site):
    job = start(lambda job: step.run("a", write("a")))
    site.work()
    assert site.delete_spent_logs(after=60) and states(site, job) == [("a", "finished")]
    assert site.delete_spent_logs() == []


@everywhere
def test_a_step_that_raises_commits_nothing_and_is_tried_again(site):
    def flaky():
        add_order(note="flaky")
        db.session.flush()
        if ran.append("flaky") or ran.count("flaky") == 1:
            raise OSError

    start(lambda job: (step.run("a", write("a")), step.run("flaky", flaky)))
    assert (site.work(), ran, notes()) == (
        ["retry", "done"],
        ["a", "flaky", "flaky"],
        ["a", "flaky"],
    )


@on_each_database
def test_a_job_can_catch_a_steps_error_and_keeps_what_it_wrote_before(site):
    def broken():
        write("broken")()
        raise OSError

    def handle(job):
        add_order(note="before")
        with pytest.raises(OSError):
            step.run("charge", broken)
        step.run("charge", write("second card"))

    start(handle)
    assert (site.work(), notes()) == (["done"], ["before", "second card"])


@everywhere
def test_writes_and_dispatches_between_steps_happen_once_too(site):
    def handle(job):
        for name in "ab":
            Say(f"job before {name}").dispatch(queue="later", delay=60)
            add_order(note=f"before {name}")
            step.run(name, lambda: Say("job inside").dispatch(queue="later", delay=60).id)
        add_order(note="after")

    start(handle)
    crash_all_the_way(site)
    site.hurry()
    assert notes() == ["before a", "before b", "after"]
    assert sorted(ran) == ["job before a", "job before b", "job inside", "job inside"]


def test_a_loop_whose_input_has_shifted_gives_each_customer_their_own_receipt(site):
    customers = ["ann", "bo", "cy"]
    job = start(lambda job: {name: step.run(f"charge {name}", write(name)) for name in customers})
    crash_after_next_checkpoint(site)
    customers[:] = ["new", "cy", "ann"]
    site.work()
    assert (job.wait(0), notes()) == ({name: name for name in customers}, ["ann", "new", "cy"])


def test_a_deploy_may_add_remove_reorder_and_rename_steps(site):
    keys = []

    def note_key():
        keys.append(step.key())
        if len(keys) == 1:
            raise OSError

    job = start(lambda job: [*(step.run(n, write(n)) for n in "abc"), step.run("d", note_key)])
    assert site.step() == "retry"

    def handle(job):
        step.run("D", note_key, was="d")
        return [
            step.run("C", write("C"), was="c"),
            step.run("x", write("x")),
            step.run("a", write("A")),
        ]

    deploy(handle)
    site.work()
    assert (job.wait(0), notes()) == (["c", "x", "a"], ["a", "b", "c", "x"])
    assert keys[0] == keys[1]


def test_keys_differ_between_steps_and_between_jobs(site):
    jobs = [start(lambda job: [step.run(name, step.key) for name in "ab"]) for _ in range(2)]
    site.work()
    assert len({key for job in jobs for key in job.wait(0)}) == 4


def test_a_result_comes_back_with_its_types_and_needs_no_annotation(site):
    def handle(job):
        ran.append(
            step.run("hold", lambda: (Hold(Size.SMALL, Decimal("1.50")), add_order(note="x")))
        )
        ran[-1] = ran[-1][0], ran[-1][1].note

    start(handle)
    crash_all_the_way(site)
    assert ran == [(Hold(Size.SMALL, Decimal("1.50")), "x")]


def test_each_checkpoint_starts_the_tries_afresh(site):
    def once_broken(name):
        ran.append(name)
        if ran.count(name) < 3:
            raise OSError

    start(lambda job: [step.run(name, lambda name=name: once_broken(name)) for name in "abc"])
    assert site.work() == ["retry"] * 6 + ["done"]


@everywhere
def test_a_kill_after_a_checkpoint_counts_as_the_first_try(site):
    class TwoTries(Scripted):
        tries = 2

    start(lambda job: [step.run(name, write(name)) for name in "abc"], TwoTries)
    for _ in "abc":
        (job,) = site.claim()
        site.run(Attempt(site.setup._replace(is_stopping=lambda: True), job))
        assert site.lose(job, JobTimedOut()) == ["retry"]
    assert (site.work(), notes()) == (["done"], ["a", "b", "c"])


@everywhere
def test_an_attempt_that_was_taken_over_commits_no_further_step(site):
    def handle(job):
        step.run("a", write("a"))
        if not lost:
            lost.append(at_once(1, lambda _: site.lose(claimed)))
        step.run("b", write("b"))

    lost = []
    start(handle)
    (claimed,) = site.claim()
    assert (site.attempt(claimed).kind, notes()) == ("returned", ["a"])
    assert (site.work(), notes()) == (["done"], ["a", "b"])


@everywhere
def test_two_attempts_at_once_commit_each_step_once(site):
    start(lambda job: [step.run(str(n), write(str(n))) for n in range(10)])
    (first,) = site.claim()
    site.hand_back(first)
    (second,) = site.claim()
    endings = at_once(2, lambda number: site.attempt([first, second][number]))
    site.settle(second, endings[1])
    site.work()
    assert notes() == [str(n) for n in range(10)]


@pytest.mark.parametrize(
    ("handle", "message"),
    [
        (lambda job: step.run("open", lambda: (add_order(), object())), "'open' cannot be stored"),
        (lambda job: step.run("big", lambda: (add_order(), "x" * 2**21)), "'big' cannot be stored"),
        (
            lambda job: step.run("a", lambda: step.sleep("b", 1)),
            "'b' was called while the step 'a'",
        ),
        (lambda job: [step.run("a", int) for _ in range(2)], "'a' was reached twice"),
        (lambda job: step.run("a", None), "takes a function"),
        (lambda job: step.run(int, "a"), "takes a function"),
        (lambda job: step.run("a" * 201, int), "up to 200 characters"),
        (lambda job: step.run("a", int, undo=Say), "must be a job"),
        (lambda job: step.key(), "inside the function of a step.run"),
        (lambda job: step.sleep("a", datetime(2030, 1, 1)), "no time zone"),
        (lambda job: step.sleep("a", "soon"), "not a duration"),
        (lambda job: step.wait_for("a", Event, key=1), "Give it a method wait_key"),
        (lambda job: step.wait_for("a", Paid(1), key=1), "must wait for an Event class"),
        (lambda job: step.wait_for("a", Paid, key=None), "has no key"),
        (lambda job: step.gather("a", [Say]), "Pass jobs"),
        (lambda job: list(step.each("a", {1, 2})), "no order"),
        (lambda job: list(step.each("a", db.select(Order).limit(5))), "by primary key"),
        (
            lambda job: list(step.each("a", db.session.scalars(db.select(Order)))),
            "the select itself",
        ),
        (lambda job: [step.run("b", int) for _ in step.each("a", [1])], "while the step 'a' runs"),
    ],
)
def test_a_mistake_fails_the_job_at_once_and_says_what_to_do(site, handle, message):
    job = start(handle)
    assert (site.work(), notes()) == (["failed"], [])
    with pytest.raises(StepError, match=message):
        job.wait(0)


def test_a_step_outside_a_job_is_an_error(site):
    with pytest.raises(StepError, match="inside a job"):
        step.run("a", int)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_STEPS", 3, "can have 3 steps"), ("MOST_RESULT_BYTES", 45, "Return keys")],
)
def test_a_job_past_a_limit_is_refused(site, monkeypatch, limit, value, message):
    monkeypatch.setattr(f"flask_queueing.steps.passes.{limit}", value)
    job = start(lambda job: [step.run(name, write(name)) for name in "abcd"])
    assert (site.work(), notes()) == (["failed"], ["a", "b", "c"])
    assert message in site.queue.find(job.id).error


def test_a_resume_reads_the_log_once_however_many_steps_it_has(site):
    def handle(job):
        for number in range(300):
            step.run(str(number), int)
        statements.append("replayed")
        step.sleep("end", 60)

    statements = []
    start(handle)
    site.work()
    statements.clear()
    sa.event.listen(sa.Engine, "before_cursor_execute", note := lambda *a: statements.append(a[2]))
    try:
        site.hurry()
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert statements.index("replayed") < 20


def test_steps_work_in_async_handlers(site):
    async def fetch(name):
        await asyncio.sleep(0)
        return write(name)()

    async def handle(job):
        first = await step.run("a", lambda: fetch("a"))
        second = step.run("b", write("b"))
        step.sleep("nap", 60)
        for name in step.each("rest", "cd", size=1):
            await fetch(name)
        return first, second, step.gather("more", [Say()])

    job = start(handle)
    crash_all_the_way(site)
    site.hurry()
    assert (job.wait(0), notes()) == (("a", "b", [None]), ["a", "b", "c", "d"])


def test_a_queued_listener_can_use_steps(site):
    class Joined(Event):
        name: str

    class Welcome(QueuedListener):
        def handle(self, event: Joined):
            step.run("greet", write(event.name))
            step.sleep("wait", timedelta(days=1))
            step.run("tips", write("tips"))

    Joined("ann").dispatch()
    assert (site.hurry(), notes()) == (["waiting", "done"], ["ann", "tips"])


def test_dispatch_sync_runs_the_steps_straight_through(site):
    def handle(job):
        step.sleep("nap", 600)
        return step.run("a", write("a")), list(step.each("b", "xy")), step.gather("c", [Say()])

    deploy(handle)
    assert (Scripted().dispatch_sync(), notes()) == (("a", ["x", "y"], [None]), ["a"])


def test_an_app_without_a_database_keeps_its_checkpoints_in_the_queues_store(tmp_path):
    site = Site({}, db=None, instance_path=str(tmp_path))
    calls = []
    with site.app.app_context():
        job = start(lambda job: [step.run(n, lambda n=n: calls.append(n) or n) for n in "ab"])
        crash_all_the_way(site)
        assert job.wait(0) == calls == ["a", "b"]
        assert not any(b"finished" in raw for raw in site.delete_spent_logs())
    site.close()
