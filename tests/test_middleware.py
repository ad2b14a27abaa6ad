"""Each middleware, and how the jobs that it holds back are woken."""

import functools
import threading
import time

import pytest

from flask_queueing import Job
from flask_queueing.errors import DefinitionError
from flask_queueing.middleware import (
    FailOnException,
    RateLimited,
    Skip,
    ThrottlesExceptions,
    WithoutOverlapping,
)
from flask_queueing.rules import locks
from tests.support.site import (
    Boom,
    Order,
    Say,
    at_once,
    db,
    everywhere,
    notes,
    ran,
    saved_order,
)

pytest_plugins = ["tests.support.site_fixtures"]

meanwhile = []  # What the next `Locked` job does while it holds its lock.


class Locked(Job):
    word: object = ""
    key: str = "key"
    slots: int = 1
    shared: bool = False

    tries = 1

    def middleware(self):
        return [WithoutOverlapping(self.key, self.slots, shared=self.shared)]

    def handle(self):
        ran.append(self.word)
        if meanwhile:
            meanwhile.pop(0)()


class AlsoLocked(Locked):
    pass


class Limited(Say):
    rate: str = "2/hour"

    tries = 1

    def middleware(self):
        return [RateLimited("api", self.rate)]


class Call(Boom):
    cooldown: float = 3600

    def middleware(self):
        return [ThrottlesExceptions("api", limit=2, cooldown=self.cooldown)]


def during(site, holder):
    """The outcomes of the other due jobs, run while `holder` is in its `handle`."""
    outcomes = []
    meanwhile[:] = [lambda: outcomes.extend(site.work())]
    site.finish(holder)
    return outcomes


@everywhere
def test_jobs_behind_a_lock_sleep_and_are_woken_one_by_one_in_order(site):
    site.queue.dispatch_many([*map(Locked, range(6)), Locked("free", key="other")])
    assert during(site, *site.claim()) == ["waiting"] * 5 + ["done"]
    assert site.counts() == {"queued": 1, "delayed": 4}
    assert {(job.held, job.attempts) for job in site.jobs("delayed")} == {(True, 0)}
    assert site.work() == ["done"] * 5
    assert (ran, site.counts(), site.driver.scan("")) == ([0, "free", 1, 2, 3, 4, 5], {}, {})


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        (Locked(), AlsoLocked(), "done"),
        (Locked(shared=True), AlsoLocked(shared=True), "waiting"),
        (Locked(slots=2), Locked(slots=2), "done"),
    ],
)
def test_a_key_belongs_to_one_class_unless_shared(site, first, second, outcome):
    first.dispatch(), second.dispatch()
    assert during(site, *site.claim()) == [outcome]


@everywhere
def test_racing_workers_never_exceed_the_slots_and_strand_no_job(site):
    room = threading.Semaphore(2)

    def occupy():
        assert room.acquire(blocking=False)
        time.sleep(0.005)
        room.release()

    meanwhile[:] = [occupy] * 20
    site.queue.dispatch_many(Locked(number, slots=2) for number in range(20))
    at_once(4, lambda _: site.work())
    site.work()
    assert (sorted(ran), site.counts()) == (list(range(20)), {})


@everywhere
def test_a_lock_freed_before_the_waiter_is_stored_does_not_strand_it(site):
    Locked("holder").dispatch(), Locked("waiter").dispatch()
    (holder,), (waiter,), outcomes = site.claim(), site.claim(), []
    meanwhile[:] = [lambda: outcomes.append(site.attempt(waiter))]
    site.finish(holder)
    assert site.settle(waiter, *outcomes) == "waiting"
    assert site.work() == ["done"]


@everywhere
def test_a_failed_holder_and_a_cancelled_waiter_pass_the_turn_on(site):
    site.queue.dispatch_many(map(Locked, ["fails", "cancelled", "last"]))
    meanwhile[:] = [lambda: site.work() and 1 / 0]
    assert site.step() == "failed"
    assert site.jobs()[0].cancel()
    assert (site.work(), ran) == (["done"], ["fails", "last"])


@everywhere
def test_upkeep_frees_a_lock_only_once_its_holder_has_lost_its_claim(site):
    Locked("holder").dispatch(), Locked("waiter").dispatch()
    (holder,) = site.claim()

    def die():
        site.work()
        locks.free_abandoned(site.driver)
        ran.append(site.counts())
        site.hand_back(holder)
        locks.free_abandoned(site.driver)
        ran.append(site.counts())

    meanwhile[:] = [die]
    site.attempt(holder)
    assert ran == ["holder", {"running": 1, "delayed": 1}, {"queued": 2}]


@everywhere
def test_under_the_lock_a_model_shows_the_previous_holders_commit(site):
    class Append(Job):
        order: Order

        def middleware(self):
            if self.order.note == "" and not ran:
                ran.append("loaded, and then overtaken")
                site.step()
            return [WithoutOverlapping(self.order.id)]

        def handle(self):
            self.order.note += "x"

    order = saved_order()
    Append(order).dispatch(), Append(order).dispatch()
    db.session.remove()
    site.work()
    assert notes() == ["xx"]


@everywhere
def test_a_rate_limit_holds_the_rest_and_sets_one_alarm(site):
    site.queue.dispatch_many([*map(Limited, range(6)), Say("other")])
    assert site.work() == ["done"] * 2 + ["waiting"] * 4 + ["done"]
    first, *others = sorted(job.due_at.timestamp() - time.time() for job in site.jobs("delayed"))
    assert 3500 < first <= 3601 < min(others)


@everywhere
def test_the_next_job_takes_over_the_alarm_of_a_cancelled_or_hurried_one(site):
    site.queue.dispatch_many(map(Limited, range(6)))
    site.work()
    for action in ("cancel", "run_now"):
        assert getattr(site.jobs("delayed")[0], action)()
        assert site.work() == ["waiting"]
        assert site.jobs("delayed")[0].due_at.timestamp() - time.time() <= 3601


@everywhere
def test_limited_jobs_all_get_through_at_the_rate(site):
    start = site.driver.now()
    site.queue.dispatch_many(Limited(number, "3 per 100 ms") for number in range(9))
    outcomes = site.work_until(lambda: len(ran) == 9)
    assert site.driver.now() - start >= 0.2
    assert outcomes.count("waiting") < 30 and site.counts() == {}


def test_no_period_sees_more_starts_than_the_limit_and_waiting_stays_linear(site, fake, heard):
    class Timed(Limited):
        def handle(self):
            ran.append(site.driver.now())

    site.queue.dispatch_many(Timed(rate="5/hour") for _ in range(150))
    assert fake.drain() == 150
    assert all(3540 < late - early < 3700 for early, late in zip(ran, ran[5:], strict=False))
    assert [name for name, _ in heard].count("job_started") < 6 * 150


@everywhere
def test_the_circuit_opens_after_failures_in_a_row(site):
    ran.append("good")
    site.queue.dispatch_many(map(Call, ["bad", "good", "bad", "bad", "good", "good"]))
    assert site.work() == ["failed", "done", "failed", "failed", "waiting", "waiting"]
    assert {job.attempts for job in site.jobs("delayed")} == {0}


def test_one_job_tries_an_open_circuit_and_the_others_follow_its_success(site, fake):
    class Timed(Call):
        def handle(self):
            ran.append((self.word, round((site.driver.now() - start) / 3600)))
            assert self.word == "good"

    start = site.driver.now()
    site.queue.dispatch_many(map(Timed, ["bad"] * 3 + ["good"] * 5))
    fake.drain()
    assert ran == [("bad", 0), ("bad", 0), ("bad", 1), *[("good", 2)] * 5]


@everywhere
def test_jobs_behind_a_circuit_all_run_once_it_closes(site):
    site.queue.dispatch_many(Call(word, 0.05) for word in ["bad"] * 2 + ["good"] * 4)
    ran.append("good")
    site.work_until(lambda: site.counts() == {"failed": 2})
    assert ran.count("good mended") == 4


def test_jobs_behind_a_lock_and_a_limit_are_not_stranded(site, fake):
    class Both(Say):
        def middleware(self):
            return [
                WithoutOverlapping(),
                RateLimited("a", "3/minute"),
                RateLimited("b", "2/minute"),
            ]

        def handle(self):
            ran.append(site.driver.now())

    site.queue.dispatch_many(Both() for _ in range(10))
    assert fake.drain() == 10
    assert ran[-1] - ran[0] < 590


def test_fail_on_exception_skips_the_remaining_tries_for_its_types_only(site):
    class Picky(Job):
        fatal: bool

        def middleware(self):
            return [FailOnException(LookupError, OSError)]

        def handle(self):
            raise KeyError("gone") if self.fatal else ValueError

    handle = Picky(True).dispatch()
    Picky(False).dispatch()
    assert site.work() == ["failed", "retry"]
    assert site.queue.find(handle.id).error == "KeyError: 'gone'"


def test_skip_drops_the_job_and_frees_its_key(site):
    class Maybe(Say):
        unique = True

        def middleware(self):
            return [Skip(self.word == "value"), Skip(lambda: self.word == "function")]

    site.queue.dispatch_many(map(Maybe, ["value", "function", "neither"]))
    assert (site.work(), ran) == (["skipped", "skipped", "done"], ["neither"])
    assert site.counts() == site.driver.scan("unique:") == {}


def test_app_wide_middleware_wraps_the_jobs_own(site):
    def traced(layer):
        @functools.wraps(layer)
        def wrapper(job, call_next):
            ran.append(layer.__name__)
            call_next()
            ran.append(f"/{layer.__name__}")

        return wrapper

    for _ in ("an app factory", "run again"):

        @site.queue.middleware
        @traced
        def a(): ...

        @site.queue.middleware
        @traced
        def b(): ...

    class Wrapped(Say):
        def middleware(self):
            return [traced(max)]

    Wrapped().dispatch()
    site.work()
    assert ran == ["a", "b", "max", "hello", "/max", "/b", "/a"]


def test_async_middleware_is_refused_before_the_job_runs(site):
    async def layer(job, call_next):
        return await call_next()

    class Wrapped(Say):
        def middleware(self):
            return [layer]

    handle = Wrapped().dispatch()
    assert (site.hurry()[-1], ran) == ("failed", [])
    assert site.queue.find(handle.id).error.startswith("DefinitionError")


def test_dispatch_sync_waits_for_no_limit(site):
    for number in range(3):
        Limited(number).dispatch_sync()
    assert ran == [0, 1, 2]


def test_wrong_arguments_are_named():
    for mistake, message in [
        (lambda: WithoutOverlapping("key", slots=0), "WithoutOverlapping's slots"),
        (lambda: RateLimited("key", 50), 'write it like "50/minute"'),
        (lambda: ThrottlesExceptions(cooldown=0), "cooldown is wrong"),
        (lambda: FailOnException([KeyError]), "exception classes"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            mistake()


@everywhere
def test_a_newcomer_at_a_rate_limit_goes_behind_the_jobs_that_wait(site):
    site.queue.dispatch_many(map(Limited, range(5)))
    site.work()

    def let_an_hour_pass():
        site.driver.transact(lambda tx: tx.delete(*site.driver.scan("rate:")))

    let_an_hour_pass()
    Limited("newcomer").dispatch()
    assert (site.work(), ran) == (["waiting"], [0, 1])
    for _ in range(2):
        first_due = min(site.jobs("delayed"), key=lambda job: job.due_at)
        first_due.run_now()
        site.work()
        let_an_hour_pass()
    assert ran == [0, 1, 2, 3, 4, "newcomer"]
    Limited("after the rush").dispatch()
    assert site.work() == ["done"]
