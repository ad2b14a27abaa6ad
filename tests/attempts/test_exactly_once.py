"""What an attempt leaves for its final commit happens once, wherever its process dies."""

import pytest
import sqlalchemy as sa

from flask_queueing import Batch, Job
from flask_queueing.errors import JobTimedOut
from flask_queueing.format.outcomes import Returned
from tests.support.site import (
    Order,
    Say,
    add_order,
    at_once,
    db,
    everywhere,
    notes,
    on,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]


class Award(Job):
    tries = 1
    keep_for = 600

    def handle(self):
        ran.append(self.attempt)
        add_order(note="points")
        return "awarded"

    def failed(self, error):
        add_order(note="hook")


class Patient(Award):
    tries = 5
    keep_for = None


@everywhere
@pytest.mark.parametrize("cause", [None, JobTimedOut(), Returned(solo=True)], ids=repr)
def test_a_job_that_committed_before_it_was_lost_is_settled_without_running(site, heard, cause):
    handle = Award().dispatch()
    (job,) = site.claim()
    site.attempt(job)
    assert (site.lose(job, cause), site.work()) == (["done"], [])
    assert (ran, notes(), site.queue.find(handle.id).result) == ([1], ["points"], "awarded")
    assert "job_failed" not in dict(heard)


@everywhere
def test_an_attempt_whose_job_was_taken_over_cannot_commit(site):
    Patient().dispatch()
    (cut_off,) = site.claim()
    assert site.lose(cut_off) == ["retry"]
    assert (site.attempt(cut_off).kind, notes()) == ("returned", [])
    assert (site.work(), notes()) == (["done"], ["points"])
    assert site.delete_spent_logs()  # The old attempt may still be running.
    assert (site.attempt(cut_off).kind, notes()) == ("returned", ["points"])


@everywhere
def test_a_job_that_has_failed_for_good_cannot_commit_afterwards(site):
    Award().dispatch()
    (cut_off,) = site.claim()
    assert (site.lose(cut_off), site.work()) == (["failed"], ["done"])
    site.attempt(cut_off)
    assert notes() == ["hook"]


@everywhere
def test_a_second_delivery_that_nobody_announced_is_rolled_back(site):
    """Redis can lose a claim, and a worker of 0.1.0 takes a job over without a revocation."""
    Patient().dispatch()
    (first,) = site.claim()
    site.hand_back(first)
    (second,) = site.claim()
    endings = at_once(2, lambda number: site.attempt([first, second][number]))
    assert ([ending.kind for ending in endings], notes()) == (["done", "done"], ["points"])


@everywhere
def test_a_log_stays_while_its_job_is_with_another_worker(site):
    Patient().dispatch()
    (first,) = site.claim()
    ending = site.attempt(first)
    site.hand_back(first)
    site.settle(first, ending)
    assert site.delete_spent_logs()
    assert (site.work(), notes(), site.delete_spent_logs()) == (["done"], ["points"], [])


@everywhere
def test_each_release_commits_once_also_after_a_retry_by_hand(site):
    class Early(Job):
        tries = 2

        def handle(self):
            add_order(note=f"attempt {self.attempt}")
            self.release()

    handle = Early().dispatch()
    for _ in range(2):
        for expected in ("retry", "failed"):
            (job,) = site.claim()
            site.attempt(job)
            assert site.lose(job, Returned()) == [expected]
        assert site.queue.find(handle.id).retry()
    assert notes() == ["attempt 1", "attempt 2"] * 2
    assert site.admin.clear() == 1 and site.delete_spent_logs() == []


@everywhere
def test_the_members_that_a_lost_job_added_join_its_batch(site):
    class Recruit(Job):
        def handle(self):
            add_order()
            self.add_to_batch([Say("new")])

    handle = Batch([Recruit()]).dispatch()
    (job,) = site.claim()
    site.attempt(job)
    site.lose(job)
    site.work()
    assert (ran, site.queue.find_batch(handle.id).done) == (["new"], 2)


@everywhere
def test_a_job_whose_only_write_is_a_dispatch_makes_it_once(site):
    class Forward(Job):
        def handle(self):
            Say().dispatch(after_commit=True)

    Forward().dispatch()
    (job,) = site.claim()
    site.attempt(job)
    site.lose(job)
    site.work()
    assert ran == ["hello"]


@everywhere
def test_a_failed_hook_commits_once(site):
    Award().dispatch()
    site.lose(*site.claim())
    (hook,) = site.claim()
    site.attempt(hook)
    assert (site.lose(hook), site.work(), notes()) == (["done"], [], ["hook"])


def test_an_error_after_the_commit_does_not_repeat_the_job(site, caplog):
    class Audited(Patient):
        def middleware(self):
            return [lambda job, call_next: call_next() + 1]

    Audited().dispatch()
    assert (site.hurry(), notes()) == (["done"], ["points"])
    assert "Audited raised after its commit" in caplog.text


@on("postgresql", "mariadb")
def test_a_commit_whose_answer_is_lost_counts(site, monkeypatch):
    Award().dispatch()
    (job,) = site.claim()
    commit = db.engine.dialect.do_commit

    def commit_and_hang_up(raw):
        monkeypatch.undo()
        commit(raw)
        raw.dbapi_connection.close()
        commit(raw)

    with site.app.app_context():  # The queue's own connection is opened before the trap is set.
        site.driver.now()
    monkeypatch.setattr(db.engine.dialect, "do_commit", commit_and_hang_up)
    assert (site.finish(job), notes()) == ("done", ["points"])


@on("postgresql")
def test_a_write_inside_a_function_is_covered(site):
    class Call(Job):
        def handle(self):
            db.session.execute(sa.text("SELECT award ()"))

    body = """INSERT INTO "order" (note) VALUES ('points')"""
    db.session.execute(
        sa.text(f"CREATE OR REPLACE FUNCTION award() RETURNS void AS $${body}$$ LANGUAGE sql")
    )
    Call().dispatch()
    db.session.commit()
    (job,) = site.claim()
    site.attempt(job)
    assert (site.lose(job), notes()) == (["done"], ["points"])


@everywhere
def test_a_job_that_only_reads_pays_nothing_and_one_that_writes_pays_one_statement(site):
    class Look(Job):
        order: Order
        writes: bool

        def handle(self):
            db.session.scalar(sa.select(sa.func.count()).select_from(Order))
            if self.writes:
                self.order.note = "seen"

    order, statements = saved_order(), []
    site.queue.dispatch_many([Look(order, writes=False), Look(order, writes=True)])
    jobs = site.claim(2)
    sa.event.listen(
        db.engine, "before_cursor_execute", lambda *a: statements.append(a[2].split()[0])
    )
    for job in jobs:
        site.settle(job, site.attempt(job))
    assert statements == ["SELECT"] * 4 + ["UPDATE", "INSERT"]
    assert site.delete_spent_logs() == []


def test_the_apps_own_commit_listener_still_sees_what_the_job_added(site):
    def index(session):
        ran.extend(order.note for order in session.new)

    sa.event.listen(db.session, "before_commit", index)
    try:
        Award().dispatch()
        site.work()
    finally:
        sa.event.remove(db.session, "before_commit", index)
    assert ran == [1, "points"]
