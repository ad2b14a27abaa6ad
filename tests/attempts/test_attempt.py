"""One job's life: attempts, endings, hooks, signals and results."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from flask import g

from flask_queueing import Job, PruneFailed, job, signals
from flask_queueing.errors import DispatchError, JobFailed, JobReleased, MissingModel, QueueError
from flask_queueing.jobs.options import Defaults
from flask_queueing.rules.settling import settle
from tests.support.site import (
    Boom,
    Order,
    Say,
    Ship,
    Solo,
    add_order,
    db,
    everywhere,
    notes,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]


class Flaky(Job):
    def handle(self):
        add_order(note="attempt")
        db.session.flush()
        self.end()

    def end(self):
        raise KeyError(self.attempt)

    def failed(self, error):
        ran.append(error)
        add_order(note="hook")


def delays(heard):
    return [details["delay"] for name, details in heard if name == "job_retrying"]


@everywhere
def test_a_job_is_retried_and_then_stored_as_failed_with_its_history(site, heard):
    class Stubborn(Flaky):
        tries = 4
        backoff = (100, 600)

    handle = Stubborn().dispatch()
    assert site.work() == ["retry"]
    waiting = site.queue.find(handle.id)
    assert (waiting.state, waiting.attempts, waiting.error) == ("delayed", 1, "KeyError: 1")
    assert (waiting.due_at - datetime.now(UTC)).total_seconds() == pytest.approx(100, abs=60)
    assert site.hurry() == ["retry", "retry", "failed"]
    failed = site.queue.find(handle.id)
    assert [attempt.error for attempt in failed.history] == [f"KeyError: {n}" for n in (1, 2, 3, 4)]
    assert "raise KeyError(self.attempt)" in failed.traceback
    assert delays(heard) == [100, 600, 600]
    assert (repr(ran), notes(), site.counts()) == ("[KeyError(4)]", ["hook"], {"failed": 1})
    assert failed.retry() and not failed.retry()
    assert site.hurry() == ["retry", "retry", "retry", "failed"]


def test_the_jobs_value_beats_the_workers_which_beats_the_default(site, heard):
    class Own(Flaky):
        tries = 2
        backoff = 0

    Flaky().dispatch()
    site.hurry()
    first, second = delays(heard)
    assert 3.75 <= first <= 6.25 and 7.5 <= second <= 12.5
    site.defaults = Defaults(tries=4, backoff=(7,))
    for kind, expected in [(Flaky, [7, 7, 7]), (Own, [0])]:
        heard.clear()
        kind().dispatch()
        site.hurry()
        assert delays(heard) == expected


@pytest.mark.parametrize(
    "limit",
    [450, timedelta(seconds=450), lambda self: datetime.now(UTC) + timedelta(seconds=450)],
    ids=["seconds", "timedelta", "method"],
)
def test_retry_until_replaces_the_default_tries(site, fake, limit):
    class Patient(Flaky):
        retry_until = limit
        backoff = 100

    class Counted(Patient):
        tries = 2

    for kind, attempts in [(Patient, 5), (Counted, 2)]:
        handle = kind().dispatch()
        fake.drain()
        assert site.queue.find(handle.id).attempts == attempts


@everywhere
def test_a_retry_that_comes_up_past_the_deadline_fails_and_can_be_retried_by_hand(site):
    class Late(Boom):
        tries = None
        backoff = 0
        retry_until = 3600

    handle = Late().dispatch()
    assert site.step() == "retry"
    site.driver.clock = lambda: datetime.now(UTC).timestamp() + 3601
    assert site.work() == ["failed"]
    assert site.queue.find(handle.id).error.startswith("DeadlinePassed")
    site.queue.find(handle.id).retry()
    assert site.step() == "retry"


@everywhere
def test_release_commits_and_uses_a_try(site, heard):
    class Early(Flaky):
        tries = 2

        def end(self):
            try:
                self.release(timedelta(minutes=5))
            except Exception:
                ran.append("swallowed")

    Early().dispatch()
    assert (site.hurry(), delays(heard)) == (["retry", "failed"], [300])
    assert (list(map(type, ran)), notes()) == ([JobReleased], ["attempt", "attempt", "hook"])


@pytest.mark.parametrize(("reason", "kind"), [("No such card.", JobFailed), (OSError(5), OSError)])
def test_fail_rolls_back_and_ends_the_job_whatever_tries_are_left(site, reason, kind):
    class GiveUp(Flaky):
        def end(self):
            self.fail(reason)

    handle = GiveUp().dispatch()
    assert (site.hurry(), list(map(type, ran)), notes()) == (["failed"], [kind], ["hook"])
    assert site.queue.find(handle.id).error == f"{kind.__name__}: {reason}"


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


@everywhere
def test_nothing_that_a_job_or_its_hook_raises_escapes(site, caplog):
    errors = [SystemExit(1), KeyboardInterrupt(), Unprintable(), ValueError("\0\ud800" * 10**5)]

    class Wild(Job):
        number: int

        tries = 1

        def handle(self):
            raise errors[self.number]

        def failed(self, error):
            ran.append(error)
            add_order()
            raise SystemExit

    site.queue.dispatch_many(map(Wild, range(4)))
    caplog.set_level(logging.CRITICAL, "flask_queueing")
    assert (site.hurry(), site.counts()) == (["failed"] * 4, {"failed": 4})
    assert (ran, notes()) == (errors, [])


@everywhere
def test_a_commit_that_fails_is_a_failed_attempt(site):
    class Clash(Job):
        def handle(self):
            add_order(id=1)

    saved_order(id=1)
    handle = Clash().dispatch()
    assert site.work() == ["retry"]
    assert site.queue.find(handle.id).error.startswith("IntegrityError")


def test_every_attempt_has_a_fresh_app_context_and_session(site):
    class Look(Job):
        def handle(self):
            ran.append((g.get("left"), db.session.info.get("left"), self.job_id))
            g.left = db.session.info["left"] = "behind"

    g.left = "by the caller"
    ids = [Look().dispatch().id for _ in range(2)]
    site.work()
    assert ran == [(None, None, job_id) for job_id in ids]


@everywhere
def test_a_deleted_model_fails_the_job_at_once_or_drops_it(site):
    class Strict(Ship):
        def failed(self, error):
            ran.append((self.order, type(error)))

    class Lenient(Strict):
        delete_when_missing_models = True
        unique = True

    order = saved_order()
    Strict(order).dispatch(), Lenient(order).dispatch()
    db.session.execute(sa.delete(Order))
    db.session.commit()
    assert (site.work(), ran) == (["failed", "skipped"], [(None, MissingModel)])
    assert (site.counts(), site.driver.scan("unique:")) == ({"failed": 1}, {})


def test_signals_tell_each_step(site, heard):
    class Twice(Boom):
        tries = 2

    Solo().dispatch(), Solo().dispatch()
    site.work()
    twice = Twice().dispatch(queue="mail")
    site.hurry()
    site.queue.find(Say().dispatch().id).cancel()
    assert [(name, details["job"].name, details["job"].attempt) for name, details in heard] == [
        ("job_queued", "Solo", 0),
        ("job_duplicate", "Solo", 0),
        ("job_started", "Solo", 1),
        ("job_succeeded", "Solo", 1),
        ("job_queued", "Twice", 0),
        ("job_started", "Twice", 1),
        ("job_retrying", "Twice", 1),
        ("job_started", "Twice", 2),
        ("job_failed", "Twice", 2),
        ("job_queued", "Say", 0),
        ("job_cancelled", "Say", 0),
    ]
    assert heard[2][1]["instance"] == Solo()
    assert heard[8][1]["job"] == signals.JobRef(twice.id, "Twice", "mail", 2)
    assert isinstance(heard[8][1]["error"], RuntimeError)


def test_a_broken_receiver_harms_no_job(site, caplog):
    def broken(app, **details):
        raise KeyError

    with signals.job_queued.connected_to(broken), signals.job_succeeded.connected_to(broken):
        Say().dispatch()
        assert site.work() == ["done"]
    assert caplog.text.count("signal receiver") == 2


def test_logs_name_the_job_and_hold_no_argument(site, caplog):
    class Secret(Boom):
        tries = 2

        def unique_id(self):
            return self.word

    caplog.set_level(logging.DEBUG, "flask_queueing")
    word = "".join(reversed("2retnuh"))
    Secret(word).dispatch(), Secret(word).dispatch()
    site.hurry()
    add_order()
    Secret(word).dispatch()
    db.session.close()
    assert [record.levelname for record in caplog.records] == [
        *("INFO", "WARNING", "ERROR", "WARNING")
    ]
    assert all("Secret" in record.message for record in caplog.records)
    assert word not in caplog.text


@everywhere
def test_keep_for_keeps_the_result_and_the_progress(site):
    class Total(Job):
        keep_for = 600

        def handle(self):
            self.progress(3, 4)
            return {"sum": Decimal("1.50")}

    handle = Total().dispatch()
    site.work()
    done = site.queue.find(f" {handle.id} ")
    assert (done.state, done.attempts, done.progress) == ("done", 1, (3, 4))
    assert (done.result, done.error, done.cancel()) == ({"sum": Decimal("1.50")}, None, False)


def test_a_result_that_cannot_be_kept_does_not_run_the_job_again(site, caplog):
    @job(keep_for=600)
    def opaque():
        return object()

    handle = opaque.dispatch()
    assert (site.work(), handle.state) == (["done"], "done")
    with pytest.raises(QueueError, match=r"result was not kept.*opaque\.result"):
        _ = site.queue.find(handle.id).result
    assert "result of opaque was not kept" in caplog.text


@everywhere
def test_a_late_outcome_changes_nothing(site):
    class Once(Flaky):
        tries = 1

    Once().dispatch()
    (old,) = site.claim()
    outcome = site.attempt(old)
    site.hand_back(old)
    (new,) = site.claim()
    settled = settle(site.driver, [(old, outcome)])
    assert (settled.stale, settled.hooks) == ({old.id}, [])
    assert site.driver.claimed() == {new.id: new.token}


def test_async_handlers_and_hooks_run_in_the_jobs_context_on_one_loop(site):
    class Slow(Job):
        order: Order

        async def handle(self):
            await asyncio.sleep(0)
            ran.append(asyncio.get_running_loop())
            self.order.note = f"attempt {self.attempt}"
            if self.attempt == 1:
                self.release()
            async with asyncio.TaskGroup() as group:
                group.create_task(self.give_up())

        async def give_up(self):
            self.fail()

        async def failed(self, error):
            self.order.note += ", hook"

    Slow(saved_order()).dispatch()
    assert (site.work(), notes()) == (["retry", "failed"], ["attempt 1, hook"])
    assert ran[0] is ran[1]


def test_an_async_job_can_be_run_from_async_code(site):
    @job
    async def double(number):
        return 2 * number

    async def view():
        return double.bind(2).dispatch_sync(), await double(3)

    assert asyncio.run(view()) == (4, 6)


@everywhere
def test_prune_failed_deletes_only_what_is_old_enough(site):
    Boom().dispatch(), PruneFailed().dispatch()
    assert (site.work(), site.counts()) == (["failed", "done"], {"failed": 1})
    PruneFailed(hours=0).dispatch()
    assert (site.work(), site.counts()) == (["done"], {})
    with pytest.raises(DispatchError, match="0 or more"):
        PruneFailed(hours=-1)
