"""What `drivers/base.py` promises, on every driver."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Raw
from msgspec.structs import replace

from flask_queueing.drivers.base import CLAIM_BYTES, Move
from flask_queueing.drivers.memory import MemoryDriver
from flask_queueing.format.payload import FORMAT, Payload, encode
from flask_queueing.format.presence import CONTROL, WorkerInfo
from flask_queueing.format.status import JobStatus
from tests.support import STORES, wait_for
from tests.support.payloads import new_job
from tests.support.site import at_once

pytest_plugins = ["tests.support.site_fixtures"]

MINE, THEIRS = "one.0.1", "two.0.1"


@pytest.fixture(params=["memory", *STORES])
def driver(request, make_site):
    return MemoryDriver() if request.param == "memory" else make_site(request.param).driver


def message(queue="default", title="Job", args=b"{}", **fields):
    return new_job(Payload(FORMAT, "app:Job", Raw(args)), title, queue, **fields)


def push(driver, count=1, **fields):
    messages = [message(**fields) for _ in range(count)]
    driver.push(messages)
    return [sent.id for sent in messages]


def claim(driver, limit=100, token=MINE, queue="default"):
    driver.poll()  # As a worker does. Redis queues the delayed jobs that are due here.
    return driver.claim(queue, limit, token)


def claimed(driver, count=1, **fields):
    push(driver, count, **fields)
    return claim(driver, count, queue=fields.get("queue", "default"))


def move(driver, jobs, state, **fields):
    driver.transact(lambda tx: [tx.move(Move(job, state, **fields)) for job in jobs])


def finish(driver, jobs):
    driver.transact(lambda tx: tx.change.finished.extend(jobs))


def put(driver, records, ttl=None):
    driver.transact(lambda tx: [tx.put(key, value, ttl) for key, value in records.items()])


def ids(jobs):
    return [job.id for job in jobs]


def states(driver, job_ids):
    found = driver.jobs(job_ids)
    return [found[job_id].state if job_id in found else None for job_id in job_ids]


def test_an_empty_store_answers_every_question(driver):
    assert driver.poll() == ({}, None, False)
    assert driver.claim("default", 5, MINE) == driver.match("a", 5) == driver.own_workers() == []
    assert driver.claimed() == driver.counts() == driver.labels("") == driver.scan("a") == {}
    assert driver.read(["a"]) == driver.read([]) == driver.jobs(["a"]) == driver.jobs([]) == {}
    assert driver.browse("failed", 0, 10) == driver.browse("queued", 0, 10) == ([], 0)
    assert driver.own_failure("a") is None
    assert driver.purge() is False
    assert driver.counts_quickly()
    assert driver.now() == pytest.approx(time.time(), abs=30)
    assert driver.clock() == pytest.approx(time.time(), abs=30)


def test_a_job_comes_back_as_it_went_in(driver):
    args = encode({"text": 'سارا \0 "🙂" %s :x', "big": "x" * 10**6})
    sent = message(queue="почта:1", title="Job Order:🙂", args=args)
    driver.push([sent])
    stored = driver.jobs([sent.id])[sent.id]
    assert (stored.queue, stored.title, stored.state) == (sent.queue, sent.title, "queued")
    assert driver.glance([sent.id, "none"]) == {
        sent.id: (sent.title, pytest.approx(stored.due, abs=0.01))
    }
    (job,) = claim(driver, queue=sent.queue)
    assert (job.id, job.token, job.read_payload()) == (sent.id, MINE, sent.read_payload())
    assert job.read_status() == JobStatus()


def test_claims_take_the_oldest_due_jobs_of_one_queue(driver):
    first = push(driver, 3) + push(driver)
    push(driver, queue="Default")
    push(driver, delay=60)
    assert ids(claim(driver, 3)) == first[:3]
    assert ids(claim(driver, 3, THEIRS)) == first[3:]
    assert claim(driver) == []
    assert driver.claimed() == dict(zip(first, [MINE, MINE, MINE, THEIRS], strict=True))


def test_a_claim_of_large_jobs_is_small(driver):
    sent = push(driver, 3, args=encode("x" * (CLAIM_BYTES // 2)))
    assert [ids(claim(driver)) for _ in range(2)] == [sent[:2], sent[2:]]


def test_a_known_id_is_left_alone_and_a_token_stores_a_job_as_claimed(driver):
    sent, taken = message(), message(token=THEIRS)
    driver.push([sent, taken])
    (job,) = claim(driver)
    driver.push([sent])
    driver.transact(lambda tx: tx.push(sent))
    assert claim(driver) == []
    assert driver.claimed() == {job.id: MINE, taken.id: THEIRS}


def test_poll_tells_each_queues_wait_and_the_control_record(driver):
    push(driver, queue="now")
    push(driver, queue="later", delay=3600)
    push(driver, queue="later", delay=600)
    claimed(driver, queue="busy")
    put(driver, {CONTROL: {"a": 1}})
    waits, control, _ = driver.poll()
    assert waits.keys() == {"now", "later"}
    assert waits["now"] <= 0 and 540 < waits["later"] <= 600.001
    assert control == b'{"a":1}'


def test_a_delayed_job_comes_due_and_never_early(driver):
    start = driver.now()
    sent = push(driver, delay=0.05)
    assert ids(wait_for(lambda: claim(driver))) == sent
    assert driver.now() - start >= 0.049


def test_a_job_moves_to_each_state(driver):
    targets = ["queued", "delayed", "running", "failed", "done", "cancelled", None]
    jobs, notes = claimed(driver, len(targets)), JobStatus(attempts=2, result="é")
    for job, state in zip(jobs, targets, strict=True):
        delay = 600 if state in ("delayed", "done", "cancelled") else 0
        move(driver, [job], state, status=notes, delay=delay)
    assert states(driver, ids(jobs)) == targets
    assert {job.read_status() for job in driver.jobs(ids(jobs)).values()} == {notes}
    assert driver.counts() == {"default": dict.fromkeys(targets[:-1], 1)}
    assert driver.claimed() == {jobs[2].id: MINE}
    for job, state in zip(jobs, targets[:-1], strict=False):
        assert driver.browse(state, 0, 10) == ([job.id], 1)


def test_a_job_that_nobody_holds_moves_too_and_keeps_its_notes(driver):
    (job,) = claimed(driver)
    move(driver, [job], "failed", status=JobStatus(attempts=3), label="failed:a")
    move(driver, driver.jobs([job.id]).values(), "queued")
    assert driver.labels("") == {}
    assert [again.read_status().attempts for again in claim(driver)] == [3]


def test_jobs_handed_back_to_the_front_keep_their_order(driver):
    sent = push(driver, 4)
    first, *rest = claim(driver, 3)
    move(driver, [first], "queued")
    move(driver, rest, "queued", front=True)
    assert ids(claim(driver)) == [*sent[1:], sent[0]]


def test_a_late_worker_cannot_touch_a_newer_claim(driver):
    (old,) = claimed(driver)
    waiting = replace(old, token="", state="queued")
    move(driver, [old], "queued")
    (new,) = claim(driver, token=THEIRS)
    for stale in (old, waiting):
        for state in ("queued", "running", "failed", None):
            move(driver, [stale], state, status=JobStatus(attempts=9))
        move(driver, [stale], "queued", front=True)
    finish(driver, [old])
    assert driver.claimed() == {new.id: THEIRS}
    assert driver.jobs([new.id])[new.id].read_status() == JobStatus()
    finish(driver, [new])
    assert driver.counts() == driver.claimed() == {}


def test_records_are_read_and_scanned_byte_by_byte(driver):
    put(driver, {"a:b": 1, "a:B": 2, "a:é": 3, "a:_": 4, "a%": 5, "b:a": [6]})
    assert driver.read(["a:b", "A:B", "b:a"]) == {"a:b": b"1", "b:a": b"[6]"}
    assert (driver.get("b:a", list[int]), driver.get("none", int)) == ([6], None)
    assert list(driver.scan("a:")) == ["a:B", "a:_", "a:b", "a:é"]
    assert list(driver.scan("a%")) == ["a%"]
    assert list(driver.records("a:", int, 2, 1, reverse=True).items()) == [("b", 1), ("_", 4)]


def test_a_transaction_sees_its_own_records_and_the_stores_clock(driver):
    put(driver, {"old": 1})

    def work(tx):
        tx.load(["old", "unused"])
        tx.put("new", tx.get("old", int) + 1)
        tx.delete("old")
        return tx.get("old", int), tx.get("new", int), tx.now

    old, new, now = driver.transact(work)
    assert (old, new, now) == (None, 2, pytest.approx(driver.now(), abs=30))
    assert driver.scan("") == {"new": b"2"}


def test_a_transaction_that_raises_changes_nothing(driver):
    (job,) = claimed(driver)

    def work(tx):
        tx.put("key", tx.get("key", int) or 1)
        tx.push(message())
        tx.move(Move(job, None))
        raise KeyError

    with pytest.raises(KeyError):
        driver.transact(work)
    assert (driver.scan(""), driver.counts()) == ({}, {"default": {"running": 1}})


def test_records_and_kept_jobs_expire_and_purge_spares_the_rest(driver):
    put(driver, {"renewed": 1}, ttl=0.02)
    put(driver, {"renewed": 2})
    put(driver, {"long": 1}, ttl=600)
    put(driver, {"short": 1}, ttl=0.02)
    done, cancelled, kept, failed = jobs = claimed(driver, 4)
    move(driver, [done], "done", delay=0.02)
    move(driver, [cancelled], "cancelled", delay=0.02)
    move(driver, [kept], "done", delay=600)
    move(driver, [failed], "failed")
    wait_for(lambda: states(driver, ids(jobs)) == [None, None, "done", "failed"])
    for _ in ("before the purge", "after it"):
        assert list(driver.scan("")) == ["long", "renewed"]
        assert driver.transact(lambda tx: tx.get("short", int)) is None
        assert driver.counts() == {"default": {"done": 1, "failed": 1}}
        assert driver.purge() is False
    assert driver.match(done.id, 1) == []


def test_wake_makes_the_oldest_jobs_of_one_label_due(driver):
    *held, other = jobs = claimed(driver, 4)
    move(driver, reversed(held), "delayed", delay=600, label="lock:a")
    move(driver, [other], "delayed", delay=600, label="lock:ab")
    assert driver.labels("lock:") == {"lock:a": 3, "lock:ab": 1}
    driver.transact(lambda tx: (tx.wake("lock:a", 2), tx.wake("nobody", 1)))
    assert states(driver, ids(jobs)) == ["queued", "queued", "delayed", "delayed"]
    assert driver.labels("lock:a") == {"lock:a": 1, "lock:ab": 1}
    assert driver.labels("lock:ab") == {"lock:ab": 1}


def test_match_takes_a_prefix_literally(driver):
    sent = push(driver, 3)
    assert driver.match(sent[0][:-1], 5) == sent[:1]
    assert len(driver.match(sent[0][:3], 2)) == 2
    assert [driver.match(pattern, 5) for pattern in "*%_?"] == [[]] * 4


def test_browse_pages_waiting_jobs_queue_by_queue(driver):
    b, a = push(driver, 2, queue="b"), push(driver, 2, queue="a")
    assert driver.browse("queued", 0, 10) == (a + b, 4)
    assert driver.browse("queued", 1, 2) == ([a[1], b[0]], 2)
    assert driver.browse("queued", 1, 9, queue="b") == (b[1:], 1)


def test_browse_gives_the_same_window_with_a_mark_as_without(driver):
    sent = push(driver, 3, queue="a") + push(driver, 3, queue="b")
    for position, job_id in [*enumerate(sent[:4]), (0, "gone")]:
        for offset in range(position + 1, 6):
            found, _ = driver.browse("queued", offset, 2, mark=(position, job_id))
            assert found == sent[offset : offset + 2]


def test_browse_pages_ended_jobs_latest_first(driver):
    jobs = [claimed(driver, queue=queue)[0] for queue in "aba"]
    for job, label in zip(jobs, "xxy", strict=True):
        move(driver, [job], "failed", label=label)
    latest = ids(reversed(jobs))
    assert driver.browse("failed", 0, 10) == (latest, 3)
    assert driver.browse("failed", 1, 1) == (latest[1:2], 1)
    assert driver.browse("failed", 0, 10, label="x")[0] == latest[1:]
    assert driver.browse("failed", 0, 10, label="x", queue="a")[0] == latest[2:]


def test_more_jobs_and_records_than_one_statement_holds(driver):
    sent = push(driver, 1100)
    put(driver, dict.fromkeys(sent, 1))
    assert len(driver.jobs(sent)) == len(driver.read(sent)) == 1100
    jobs = claim(driver, 1000) + claim(driver, 1000)
    assert ids(jobs) == sent
    driver.transact(lambda tx: (tx.load(sent), tx.delete(*sent), tx.change.finished.extend(jobs)))
    assert driver.counts() == driver.scan("") == {}


def test_concurrent_transactions_lose_no_update(driver):
    def add(tx, keys):
        for key in keys:
            tx.put(key, (tx.get(key, int) or 0) + 1)

    at_once(4, lambda _: [driver.transact(lambda tx: add(tx, "ab")) for _ in range(8)])
    assert driver.read(["a", "b"]) == {"a": b"32", "b": b"32"}


def test_of_transactions_that_read_one_claim_only_one_ends_it(driver):
    (job,) = claimed(driver)

    def end(tx):
        if mine := tx.jobs([job.id])[job.id].token == MINE:
            tx.move(Move(job, "failed"))
            tx.push(message())
        return mine

    assert sum(at_once(4, lambda _: driver.transact(end))) == 1
    assert driver.counts() == {"default": {"failed": 1, "queued": 1}}


def test_concurrent_claims_share_no_job(driver):
    sent = push(driver, 90)

    def take(number):
        taken = []
        while driver.poll().waits:
            taken += ids(driver.claim("default", 5, f"worker.0.{number}"))
        return taken

    assert sorted(job_id for taken in at_once(4, take) for job_id in taken) == sent


def test_listen_hints_at_new_jobs_where_it_can_and_ends_on_stop(driver):
    woken, stop = threading.Semaphore(0), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        listening = pool.submit(driver.listen, lambda queue: woken.release(), stop)
        try:
            if not driver.address.startswith(("mysql", "this process")):
                for _ in ("it may wake once as it starts", "so this one is for a job"):
                    wait_for(lambda: push(driver) and woken.acquire(timeout=0.05))
        finally:
            stop.set()
        wait_for(lambda: push(driver) and listening.done())
        assert listening.result() is None


def test_a_retired_worker_is_gone_from_the_stores_own_list(driver):
    driver.announce(WorkerInfo("one", "host", 1, ["default"], time.time(), time.time()), 60)
    shown = [worker.id for worker in driver.own_workers()]
    assert shown == (["one"] if driver.address.startswith("redis") else [])
    driver.retire("one")
    assert driver.own_workers() == []
