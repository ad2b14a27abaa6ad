"""A step's error that the job has caught is raised again on later passes."""

import pytest
import sqlalchemy as sa

from flask_queueing import step
from tests.steps.helpers import Secret, crash_all_the_way, start, states, write
from tests.support.site import Order, add_order, db, everywhere, notes, ran, saved_order

pytest_plugins = ["tests.support.site_fixtures"]


class Declined(Exception):
    def __init__(self, code, *, card):
        super().__init__(f"{card} was declined")
        self.code, self.response = code, object()


def first_card():
    if "declined" not in ran:
        ran.append("declined")
        raise Declined(51, card="4242")
    write("first card")()


def pay_with_either_card(job):
    add_order(note="before")
    try:
        step.run("first card", first_card)
    except Declined as error:
        assert (error.code, str(error)) == (51, "4242 was declined")
        step.run("second card", write("second card"))
    step.sleep("nap", 60)


@everywhere
def test_a_fallback_is_not_followed_by_the_step_that_it_stood_in_for(site):
    job = start(pay_with_either_card)
    crash_all_the_way(site)
    site.hurry()
    assert (job.state, notes()) == ("done", ["before", "second card"])
    assert states(site, job)[:2] == [("first card", "failed"), ("second card", "finished")]


def test_an_encrypted_jobs_error_is_encrypted(site):
    job = start(pay_with_either_card, Secret)
    site.hurry()
    assert (job.state, notes()) == ("done", ["before", "second card"])
    assert not any(b"4242" in raw for raw in site.tables.scan("log:").values())


@pytest.mark.parametrize("ending", ["raise", "fail", "snooze"])
def test_a_step_whose_error_ends_the_attempt_runs_again(site, ending):
    def handle(job):
        add_order(note="before")
        try:
            step.run("first card", first_card)
        except Declined:
            step.run("warn", write("warned"))
            if ending == "raise":
                raise
            job.fail() if ending == "fail" else job.snooze(60)

    start(handle)
    site.hurry()
    site.admin.retry(site.admin.ids("failed"))
    site.work()
    assert notes() == ["before", "warned", "first card"]


def test_a_loop_that_sleeps_between_its_tries_makes_each_of_them_once(site):
    def refuse():
        ran.append("try")
        raise ConnectionRefusedError(111, "Refused")

    def handle(job):
        for number in range(3):
            try:
                return step.run("call", refuse)
            except OSError as error:
                assert error.errno == 111
                step.sleep(f"pause {number}", 60)
        return "gave up"

    job = start(handle)
    site.hurry()
    assert (job.wait(0), ran) == ("gave up", ["try"] * 3)


def test_a_database_error_is_replayed_too(site):
    def handle(job):
        with pytest.raises(sa.exc.IntegrityError, match="UNIQUE"):
            step.run(
                "add", lambda: ran.append(1) or db.session.execute(db.insert(Order), {"id": 1})
            )
        step.sleep("nap", 60)

    saved_order(id=1)
    start(handle)
    assert (site.hurry(), ran) == (["waiting", "done"], [1])
