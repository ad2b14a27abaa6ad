"""Changes that are too large for one script. Here that is any with more than ten rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flask_queueing import Batch, Chain
from flask_queueing.dispatch.outbox import Outbox
from flask_queueing.drivers.rq import staging
from flask_queueing.drivers.rq.link import Link
from flask_queueing.errors import StoreUnavailable, StoreUnreachable
from tests.drivers.rq.helpers import commands_during
from tests.support import wait_for
from tests.support.site import Say, Solo, add_order, db, ran

pytest_plugins = ["tests.support.site_fixtures"]

NUMBERS = list(range(40))


class Died(BaseException):
    """The process is gone, so nothing more that it sends arrives."""


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(staging, "MOST_ROWS", 10)
    monkeypatch.setattr(staging, "CHUNK_ROWS", 4)


@pytest.fixture
def intercept(monkeypatch):
    """`intercept("apply", handler)` calls `handler(send)` in place of the next such script."""
    run, handlers = Link.run, {}

    def run_or_handle(link, name, *arguments):
        handler = handlers.pop(name, lambda send: send())
        return handler(lambda: run(link, name, *arguments))

    monkeypatch.setattr(Link, "run", run_or_handle)
    return handlers.__setitem__


def die(send):
    raise Died


def lose_request(send):
    raise StoreUnavailable("Timeout.")


def lose_reply(send):
    send()
    raise StoreUnavailable("Timeout.")


def batch_of(kind=Say):
    return Batch([kind(number) for number in NUMBERS])


def staged_keys(site):
    return site.redis.keys("rq:fq:stage*")


def relay(site):
    outbox = Outbox(site.admin.connection)
    outbox.forward(outbox.waiting(10))


DISPATCHES = {
    "many": lambda site: site.queue.dispatch_many(Say(number) for number in NUMBERS),
    "batch": lambda site: batch_of().dispatch(),
    "unique": lambda site: batch_of(Solo).dispatch(),
    "chain": lambda site: Chain(*(Say(number) for number in NUMBERS)).dispatch(),
    "outbox": lambda site: (add_order(), batch_of(Solo).dispatch(), db.session.commit()),
}
each_dispatch = pytest.mark.parametrize("dispatch", DISPATCHES.values(), ids=DISPATCHES)


@each_dispatch
def test_no_script_is_long_and_the_jobs_run_in_order(site, monkeypatch, dispatch):
    run, lengths = Link.run, []

    def measure(link, *arguments):
        replies = []
        length = commands_during(site, lambda: replies.append(run(link, *arguments)))
        if arguments[0] != "read":  # It has a limit of its own, which is not lowered here.
            lengths.append(length)
        return replies[0]

    with monkeypatch.context() as patch:
        patch.setattr(Link, "run", measure)
        dispatch(site)
    assert max(lengths) < 45
    assert staged_keys(site) == []
    site.work()
    assert (ran, site.driver.scan("unique:"), site.driver.scan("step:")) == (NUMBERS, {}, {})


def test_a_few_large_jobs_are_staged_too(site, monkeypatch):
    monkeypatch.setattr(staging, "MOST_BYTES", 1_000_000)
    site.redis.config_set("proto-max-bulk-len", "1mb")
    site.queue.dispatch_many(Say("x" * 400_000) for _ in range(4))
    assert site.counts() == {"queued": 4}


@each_dispatch
def test_a_poll_queues_what_a_dispatcher_committed_before_it_died(site, intercept, dispatch):
    intercept("unstage", die)
    with pytest.raises(Died):
        dispatch(site)
    assert {site.redis.ttl(key) for key in staged_keys(site)} == {-1}
    relay(site)
    site.work()
    assert (ran, staged_keys(site)) == (NUMBERS, [])


def test_what_was_never_committed_is_unseen_and_expires(site, intercept, monkeypatch):
    intercept("apply", die)
    intercept("withdraw", die)
    with pytest.raises(Died):
        batch_of(Solo).dispatch()
    assert (site.work(), site.driver.scan("")) == ([], {})
    assert len(staged_keys(site)) == 4
    for key in staged_keys(site):
        assert 0 < site.redis.ttl(key) <= staging.LEASE
        site.redis.pexpire(key, 100)

    batch_of(Solo).dispatch()  # This waits for its turn.
    site.work()
    assert ran == NUMBERS


@pytest.mark.parametrize(
    ("script", "loss"), [("stage", lose_reply), ("apply", lose_request)], ids=["chunk", "commit"]
)
def test_an_error_means_that_nothing_will_run(site, make_site, intercept, script, loss):
    make_site("redis", QUEUE_REDIS_URL=site.url, QUEUE_OUTBOX=False)
    intercept(script, loss)
    with pytest.raises(StoreUnreachable):
        batch_of(Solo).dispatch()
    assert (site.work(), site.driver.scan(""), staged_keys(site)) == ([], {}, [])


def test_a_commit_that_arrives_after_its_dispatcher_gave_up_is_refused(site, intercept):
    late = []
    intercept("apply", lambda send: (late.append(send), lose_request(send)))
    batch_of().dispatch()
    with pytest.raises(StoreUnreachable, match="none of it was stored"):
        late[0]()
    assert site.work() == []

    relay(site)
    site.work()
    assert ran == NUMBERS


@pytest.mark.parametrize("worker_is_quicker", [False, True])
def test_a_commit_whose_reply_is_lost_succeeds(site, intercept, worker_is_quicker):
    def commit(send):
        send()
        if worker_is_quicker:
            site.work()
        lose_request(send)

    intercept("apply", commit)
    intercept("withdraw", lose_request)
    batch_of().dispatch()
    relay(site)
    site.work()
    assert ran == NUMBERS


def test_a_commit_that_nobody_can_ask_about_says_so(site, intercept, monkeypatch):
    monkeypatch.setattr(staging, "PATIENCE", 0)
    intercept("apply", lose_reply)
    with pytest.raises(StoreUnavailable, match="either all of it is stored or none") as raised:
        batch_of().dispatch()
    assert not isinstance(raised.value, StoreUnreachable)


def test_a_change_that_lost_a_part_is_not_committed(site, intercept):
    intercept("apply", lambda send: (site.redis.lpop("rq:fq:stage:pushes"), send())[1])
    batch_of().dispatch()
    assert (site.work(), staged_keys(site)) == ([], [])


def test_a_unique_key_that_is_taken_before_the_commit_makes_it_start_again(site, intercept):
    def take_a_key(send):
        # The commit checks the first keys itself, so this takes the last.
        last = max(site.redis.smembers("rq:fq:stage:reads")).decode()
        site.driver.transact(lambda tx: tx.put(last, "another job"))
        return send()

    intercept("apply", take_a_key)
    batch_of(Solo).dispatch()
    assert site.counts() == {"queued": len(NUMBERS) - 1}


def test_committed_records_count_while_they_are_staged_and_later_writes_win(site, intercept):
    keys = [f"key:{number:02}" for number in NUMBERS]
    site.driver.transact(lambda tx: tx.put(keys[-1], "old"))
    intercept("unstage", lose_request)
    site.driver.transact(lambda tx: ([tx.put(key, 1, 600) for key in keys], tx.delete(keys[-1])))
    assert list(site.driver.read(keys)) == keys[:-1]

    site.driver.transact(lambda tx: tx.put(keys[-2], tx.get(keys[-2], int) + 1))
    site.driver.poll()
    assert list(site.driver.records("key:", int).values()) == [1] * 38 + [2]
    assert (site.redis.zcard("rq:fq:expiry"), staged_keys(site)) == (38, [])


def test_a_staged_job_holds_its_unique_key_and_never_reads_as_done(site, intercept):
    intercept("unstage", lose_request)
    add_order()
    handles = [Solo(number).dispatch() for number in NUMBERS]
    db.session.commit()
    assert site.counts() == {}
    assert Solo(NUMBERS[-1]).dispatch().state == "duplicate"
    assert handles[-1].state == "queued"


def test_an_entry_that_two_forward_at_once_is_queued_once(site, intercept):
    intercept("stage", lose_request)
    batch_of().dispatch()
    with ThreadPoolExecutor(1) as pool:
        others = []

        def commit_once_the_other_waits(send):
            intercept("unstage", lambda send: (others.append("waits"), send())[1])
            others.append(pool.submit(relay, site))
            wait_for(lambda: "waits" in others)
            return send()

        intercept("apply", commit_once_the_other_waits)
        relay(site)
        site.work()
    site.work()
    assert (ran, [other.result() for other in others if other != "waits"]) == (NUMBERS, [None])


def test_a_full_redis_takes_no_large_batch_but_finishes_one_that_is_committed(site, intercept):
    intercept("unstage", lose_request)
    batch_of().dispatch()
    site.redis.config_set("maxmemory", 1)
    batch_of().dispatch()
    site.work()
    assert (ran, len(Outbox(site.admin.connection).waiting(10))) == (NUMBERS, 1)
