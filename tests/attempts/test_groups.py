"""Bulk jobs share a session and a commit, and still each end as they would have alone."""

import random
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy as sa
from flask import g

from flask_queueing import Batch, Chain, Job, QueuedListener, job, once, step
from flask_queueing.errors import DefinitionError, DispatchError
from flask_queueing.middleware import RateLimited, Skip, ThrottlesExceptions, WithoutOverlapping
from flask_queueing.rules.settling import settle
from tests.support.site import Order, Say, add_order, db, everywhere, notes, on_each_database, ran
from tests.support.thread import Thread

pytest_plugins = ["tests.support.site_fixtures"]

TRICKS = {}


class Append(Job):
    """Adds a letter to its order's note, after the trick that it is given."""

    order: Order
    trick: str = ""

    bulk = 10
    tries = 2
    backoff = 0

    def handle(self):
        ran.append(self.order.id)
        if self.trick:
            TRICKS[self.trick](self)
        self.order.note += "x"

    def failed(self, error):
        ran.append(f"failed: {error}")


class Send(Job):
    number: int

    bulk = 10
    tries = 1
    keep_for = 60

    @classmethod
    def handle_many(cls, jobs):
        ran.append([each.number for each in jobs])
        if any(each.number < 0 for each in jobs):
            raise ValueError("One of them is negative.")
        return [f"{each.number} {each.job_id}" for each in jobs]


def trick(function):
    TRICKS[function.__name__] = function
    return function


@trick
def raises(job):
    raise RuntimeError("It broke.")


@trick
def commits(job):
    db.session.commit()


@trick
def commits_from_a_savepoint(job):
    db.session.begin_nested()
    db.session.commit()


@trick
def rolls_back(job):
    db.session.rollback()


@trick
def refreshes(job):
    db.session.refresh(job.order)


@trick
def expires_all(job):
    db.session.expire_all()


@trick
def writes_past_the_session(job):
    mine = Order.__table__.update().where(Order.id == job.order.id)
    db.session.connection().execute(mine.values(note=Order.note + "x"))
    job.order.note = db.session.scalar(sa.select(Order.note).filter_by(id=job.order.id))[1:]


@trick
def swallows_everything(job):
    with suppress(BaseException):
        db.session.expire_all()


@trick
def has_a_savepoint(job):
    with suppress(KeyError), db.session.begin_nested():
        add_order(note="undone")
        db.session.flush()
        raise KeyError


@trick
def has_a_step(job):
    step.run("nothing", lambda: None)


@trick
def is_released_once(job):
    if job.attempt == 1:
        job.release()


@trick
def dispatches(job):
    Say(f"from {job.order.id}").dispatch()


def orders(count):
    found = [add_order() for _ in range(count)]
    db.session.commit()
    return found


def queue_all(site, jobs):
    site.queue.dispatch_many(jobs)
    db.session.commit()


@contextmanager
def statements(site):
    found = []

    def note(connection, cursor, statement, *_):
        found.append(statement.split()[0])

    def note_commit(connection):
        found.append("COMMIT")

    sa.event.listen(db.engine, "before_cursor_execute", note)
    sa.event.listen(db.engine, "commit", note_commit)
    yield found
    sa.event.remove(db.engine, "before_cursor_execute", note)
    sa.event.remove(db.engine, "commit", note_commit)


@everywhere
def test_a_group_costs_one_query_and_one_commit(site):
    queue_all(site, map(Append, orders(23)))
    thread = Thread(site)
    assert thread.step() == ["done"] * 10
    with statements(site) as seen:
        assert thread.step() == ["done"] * 10
    assert seen == ["SELECT", "UPDATE", "INSERT", "COMMIT"]
    assert thread.step() == ["done"] * 3  # Nothing waits for a group to fill.
    assert (notes(), site.counts(), site.delete_spent_logs()) == (["x"] * 23, {}, [])


@everywhere
def test_only_the_guilty_job_uses_tries(site):
    rows = orders(10)
    queue_all(site, (Append(row, "raises" if row is rows[6] else "") for row in rows))
    kinds = Thread(site).work()

    assert sorted(kinds) == ["done"] * 9 + ["failed", "retry"]
    assert notes() == ["x"] * 6 + [""] + ["x"] * 3
    (failed,) = site.jobs("failed")
    assert (failed.attempts, ran.count("failed: It broke.")) == (2, 1)


@pytest.mark.parametrize("name", sorted(TRICKS.keys() - {"raises"}))
def test_no_job_can_undo_or_repeat_the_writes_of_another(site, name):
    first, second = orders(2)
    queue_all(site, [Append(first), Append(second), Append(first, name), Append(second)])
    assert "failed" not in Thread(site).work()
    assert notes() == ["xx", "xx"]


def test_jobs_that_each_refresh_their_model_stay_in_one_group(site):
    (order,) = orders(1)
    queue_all(site, (Append(order, "refreshes") for _ in range(5)))
    assert (Thread(site).step(), notes()) == (["done"] * 5, ["xxxxx"])


@on_each_database
def test_sql_expressions_on_one_model_all_count(site):
    @job(bulk=10)
    def extend(order_id: int, in_sql: bool):
        order = g.order = db.session.get(Order, order_id)
        order.note = Order.note + "s" if in_sql else order.note + "p"

    (order,) = orders(1)
    queue_all(site, (extend.bind(order.id, in_sql) for in_sql in (False, True, True, False)))
    assert (Thread(site).work(), notes()) == (["done"] * 4, ["pssp"])


def test_what_a_job_dispatches_goes_with_the_groups_commit(site):
    rows = orders(3)
    queue_all(site, [Append(rows[0], "dispatches"), Append(rows[1]), Append(rows[2], "raises")])
    Thread(site).work()
    assert ran.count(f"from {rows[0].id}") == 1


def test_a_key_of_once_counts_once_within_a_group(site):
    @job(bulk=10)
    def reward(key: str):
        if once(key):
            add_order(note=key)

    queue_all(site, map(reward.bind, "aab"))
    assert (Thread(site).step(), notes()) == (["done"] * 3, ["a", "b"])


@everywhere
def test_a_group_that_has_committed_is_not_repeated_when_its_worker_is_lost(site):
    queue_all(site, map(Append, orders(3)))
    thread = Thread(site)
    jobs = thread.claim(1)
    thread.run(jobs)
    assert [site.lose(each) for each in jobs] == [["done"]] * 3
    assert (notes(), len(ran)) == (["x"] * 3, 3)


@everywhere
def test_a_group_cannot_commit_once_one_of_its_jobs_is_taken_away(site):
    queue_all(site, map(Append, orders(3)))
    thread = Thread(site)
    jobs = thread.claim(1)
    site.lose(jobs[1])
    settle(site.driver, thread.run(jobs))
    assert notes() == [""] * 3
    thread.work()
    assert (notes(), site.counts()) == (["x"] * 3, {})


def test_a_missing_model_fails_its_own_job_and_splits_nothing(site):
    rows = orders(3)
    queue_all(site, map(Append, rows))
    db.session.delete(rows[1])
    db.session.commit()
    assert (Thread(site).step(), notes()) == (["done", "failed", "done"], ["x", "x"])


@everywhere
def test_each_job_keeps_its_unique_key_and_its_flow(site):
    class Single(Append):
        unique = True

    rows = orders(4)
    Batch(map(Single, rows[:3]), then=Say("batch")).dispatch()
    Chain(Single(rows[3]), Say("chain")).dispatch()
    assert Single(rows[0]).dispatch().state == "duplicate"
    thread = Thread(site)
    assert thread.step() == ["done"] * 4
    thread.work()
    assert {"batch", "chain"} <= set(ran)
    assert Single(rows[0]).dispatch().state == "queued"


def test_a_key_that_lasts_until_processing_is_free_while_the_group_runs(site):
    class Early(Say):
        bulk, unique, unique_until = 10, True, "processing"

        def handle(self):
            ran.append(len(site.driver.scan("unique:")))

    queue_all(site, map(Early, "ab"))
    assert len(site.driver.scan("unique:")) == 2
    assert (Thread(site).step(), ran) == (["done"] * 2, [0, 0])


def test_a_group_gathers_its_class_from_among_other_jobs(site):
    queue_all(site, [Send(1), Say("a"), Send(2), Say("b"), Send(3)])
    Thread(site).work()
    assert ran == [[1, 2, 3], "a", "b"]


def test_handle_many_gives_each_job_its_own_id_and_result(site):
    handles = [Send(number).dispatch() for number in range(3)]
    Thread(site).work()
    assert [each.wait(0) for each in handles] == [f"{n} {h.id}" for n, h in enumerate(handles)]


def test_handle_many_is_split_until_the_guilty_job_fails_alone(site):
    queue_all(site, map(Send, [0, 1, 2, 3, 4, -5, 6, 7]))
    assert sorted(Thread(site).work()) == ["done"] * 7 + ["failed"]
    assert [len(numbers) for numbers in ran] == [8, 4, 4, 2, 1, 1, 2]


def test_the_fake_and_dispatch_sync_call_handle_many_too(site, fake):
    queue_all(site, map(Send, range(12)))
    assert fake.drain() == 12
    assert Send(12).dispatch_sync().startswith("12 ")
    assert ran == [list(range(10)), [10, 11], [12]]


def test_an_async_handle_many_gets_its_services(site):
    class Client:
        async def post(self, numbers):
            ran.append(numbers)

    class Post(Job):
        number: int

        bulk = 5

        @classmethod
        async def handle_many(cls, jobs, client: Client):
            await client.post([each.number for each in jobs])

    queue_all(site, map(Post, range(2)))
    assert (Thread(site).step(), ran) == (["done"] * 2, [[0, 1]])


def test_jobs_with_different_carried_values_never_share_a_session(site):
    @job(bulk=10)
    def report():
        ran.append((g.tenant, g.request_id, db.session.info.setdefault("first", g.request_id)))

    site.queue.carry("tenant")
    site.queue.carry("request_id", splits_groups=False)
    for g.request_id, g.tenant in enumerate("abab"):
        report.dispatch()
    Thread(site).work()
    assert ran == [("a", 0, 0), ("a", 2, 0), ("b", 1, 1), ("b", 3, 1)]


def test_the_apps_middleware_is_around_each_jobs_flush(site):
    @site.queue.middleware
    def note_changes(job, call_next):
        call_next()
        ran.append(f"{len(db.session.dirty)} dirty")

    queue_all(site, map(Append, orders(2)))
    assert Thread(site).step() == ["done"] * 2
    assert ran[1::2] == ["0 dirty"] * 2


def test_a_middleware_that_swallows_an_error_does_not_commit_half_a_job(site):
    class Careless(Job):
        text: str

        bulk = 10

        def middleware(self):
            return [self.swallow]

        def swallow(self, job, call_next):
            with suppress(ValueError):
                call_next()

        def handle(self):
            add_order(note=self.text)
            int(self.text)

    queue_all(site, map(Careless, ["1", "two", "3"]))
    Thread(site).work()
    assert sorted(notes()) == ["1", "3"]


@everywhere
def test_limits_let_in_part_of_a_group(site):
    class Limited(Send):
        def middleware(self):
            return [Skip(self.number == 0), WithoutOverlapping("one"), RateLimited("x", "4/hour")]

    queue_all(site, map(Limited, range(6)))
    thread = Thread(site)
    assert thread.step() == ["skipped", "done", "done", "done", "done", "waiting"]
    assert (ran, site.driver.scan("overlap:")) == ([[1, 2, 3, 4]], {})


def test_a_circuit_counts_a_failure_once_and_not_for_each_split(site):
    class Throttled(Append):
        tries = 1

        def middleware(self):
            return [ThrottlesExceptions(limit=2)]

    rows = orders(4)
    queue_all(site, (Throttled(row, "raises" if row is rows[3] else "") for row in rows))
    assert sorted(Thread(site).work()) == ["done"] * 3 + ["failed"]
    assert [b'"failures":1' in raw for raw in site.driver.scan("circuit:").values()] == [True]


def test_a_slow_group_commits_what_it_has_at_half_its_timeout(site):
    class Slow(Append):
        timeout = 1e-6

    queue_all(site, map(Slow, orders(3)))
    assert (Thread(site).step(), notes()) == (["done", "returned", "returned"], ["x", "", ""])


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_jobs_ends_as_it_would_one_at_a_time(site, seed):
    dice, rows = random.Random(seed), orders(4)
    names = [*sorted(TRICKS), *[""] * 20]
    jobs = [Append(dice.choice(rows), dice.choice(names)) for _ in range(30)]
    expected = ["x" * sum(j.order is row and j.trick != "raises" for j in jobs) for row in rows]
    failures = sum(each.trick == "raises" for each in jobs)
    queue_all(site, jobs)
    Thread(site).work(dice.choice([1, 7, 25]))
    assert (notes(), len(site.jobs("failed"))) == (expected, failures)
    assert all(each.attempts == 2 for each in site.jobs("failed"))


def test_a_class_keeps_its_own_bulk_and_handle_many(site):
    class Own(Job):
        bulk: bool

        def handle(self):
            self.handle_many()

        def handle_many(self):
            ran.append(self.bulk)

    queue_all(site, map(Own, [True, False]))
    assert (Thread(site).step(), ran) == (["done"], [True])


@pytest.mark.parametrize(
    ("base", "body", "message"),
    [
        (Job, {"bulk": 1001, "handle": print}, "up to 1,000 jobs"),
        (Job, {"bulk": 0, "handle": print}, "Wrong.bulk is wrong"),
        (Job, {"handle_many": classmethod(lambda cls, jobs: None)}, "as in bulk = 100"),
        (Job, {"bulk": 5, "handle_many": lambda cls, jobs: None}, "must be a @classmethod"),
        (QueuedListener, {"bulk": 5, "handle_many": classmethod(lambda c, j: None)}, "listener"),
    ],
)
def test_a_wrong_definition_is_refused(base, body, message):
    with pytest.raises(DefinitionError, match=message):
        type("Wrong", (base,), body)


def test_one_dispatch_cannot_change_the_size():
    with pytest.raises(DispatchError, match="cannot set 'bulk'"):
        Send(1).using(bulk=2)
